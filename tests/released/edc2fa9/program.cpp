/// mpirun -n 2 program SRC FOLDER: uses every name of reshard.hpp, error.hpp and mpi.hpp, and prints what it learns.
#include <array>
#include <iostream>

#include <reshard/mpi.hpp>

namespace {

void use_commands(const std::string& source, const std::string& out, std::ostream& said) {
  std::int64_t last_done = -1;
  std::int64_t last_total = 0;
  const reshard::Control control{.communicator = reshard::communicator(MPI_COMM_WORLD),
                                 .progress =
                                     [&](std::int64_t done, std::int64_t total) {
                                       last_done = done;
                                       last_total = total;
                                     },
                                 .should_stop = [] { return false; }};
  const reshard::Options options{{"shards", "3"}, {"no-sync", ""}};
  const reshard::Report report = reshard::convert(source, out, options, control);
  const std::vector<std::string> notes = report.notes;
  said << "converted " << report.ok << ' ' << !report.text.empty() << ' ' << report.json.front() << ' '
       << (last_done <= last_total) << '\n';
  said << "inspected " << reshard::inspect(out).ok << '\n';
  said << "verified " << reshard::verify(out, {}, control).ok << ' ' << reshard::compare(source, out, {}, control).ok
       << '\n';
  said << "handle "
       << (MPI_Comm_f2c(reshard::Communicator{control.communicator->fortran_handle}.fortran_handle) == MPI_COMM_WORLD)
       << '\n';
}

void save_and_read(const std::string& out) {
  const std::array<float, 6> values{1, 2, 3, 4, 5, 6};
  const auto bytes = std::as_bytes(std::span(values));
  const reshard::TensorInfo weight{.name = "w", .slot = "", .dtype = "float32", .shape = {2, 3}, .tied_to = ""};
  const reshard::Contents contents{.tensors = {reshard::Contents::Entry{.info = weight, .bytes = bytes},
                                               {{"twin", "", "float32", {2, 3}, "w"}, {}},
                                               {{"w", "exp_avg", "float32", {2, 3}, ""}, bytes}},
                                   .param_groups = R"([{"lr": 0.5, "params": ["w"]}])",
                                   .step = 7};
  reshard::save(contents, out, {{"to", "torch"}});

  const reshard::Reader reader(out);
  std::cout << reader.format() << ' ' << reader.step().value_or(-1) << '\n';
  for (const reshard::TensorInfo& tensor : reader.tensors()) {
    std::cout << tensor.key() << ' ' << tensor.dtype << ' ' << tensor.shape.size() << ' '
              << reshard::bytes_per_element(tensor.dtype) << " [" << tensor.tied_to << "]\n";
  }
  std::array<float, 2> column{};
  reader.read(reader.find("w.exp_avg")->key(), {0, 1}, {2, 1}, std::as_writable_bytes(std::span(column)));
  std::cout << column[0] << ' ' << column[1] << ' ' << (reader.find("absent") == nullptr) << ' '
            << (reader.bytes_read() > 0) << ' ' << !reader.plain_state().empty() << '\n';
}

void meet_errors() {
  using enum reshard::ErrorKind;
  for (const reshard::ErrorKind kind : {usage, input, checksum, system, busy, stopped})
    std::cout << name_of(kind) << ' ' << static_cast<int>(kind) << '\n';
  const std::runtime_error& own = reshard::Error(usage, "path", "problem");
  std::cout << own.what() << '\n';
  try {
    reshard::inspect("absent");
  } catch (const reshard::Error& error) {
    std::cout << name_of(error.kind()) << ' ' << error.path() << ' ' << !error.problem().empty() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  int granted = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const std::string folder = argv[2];
  std::ostream silent(nullptr);
  use_commands(argv[1], folder + "/resharded", rank == 0 ? std::cout : silent);
  if (rank == 0) {
    save_and_read(folder + "/saved");
    meet_errors();
  }
  MPI_Finalize();
}
