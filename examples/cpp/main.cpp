/// mpirun -n 2 example SRC DST: reshards SRC for 3 processes, checks the result, and prints a corner of a matrix.
#include <array>
#include <iostream>

#include <reshard/mpi.hpp>

namespace {

void print_a_corner(const std::string& path) {
  const reshard::Reader reader(path, {{"only", "model"}, {"dtype", "float32"}});
  for (const reshard::TensorInfo& tensor : reader.tensors()) {
    if (tensor.shape.size() != 2) continue;
    std::array<float, 4> corner{};
    reader.read(tensor.key(), {0, 0}, {2, 2}, std::as_writable_bytes(std::span(corner)));
    std::cout << tensor.name;
    for (const float value : corner) std::cout << ' ' << value;
    std::cout << '\n';
    return;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  int granted = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  bool ok = false;
  try {
    const reshard::Control together{.communicator = reshard::communicator(MPI_COMM_WORLD)};
    reshard::convert(argv[1], argv[2], {{"shards", "3"}}, together);
    ok = reshard::compare(argv[1], argv[2], {}, together).ok;
    if (rank == 0) print_a_corner(argv[2]);
  } catch (const reshard::Error& error) {
    if (rank == 0) std::cerr << error.what() << '\n';
  }
  MPI_Finalize();
  return ok ? 0 : 1;
}
