/// `reshard._core`: the C++ API as it is, without the GIL and with Ctrl-C. The package's Python makes it pleasant.
#include <atomic>
#include <chrono>
#include <thread>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "reshard/reshard.hpp"

namespace py = pybind11;

namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;
using Shape = std::vector<std::int64_t>;

/// Python runs signal handlers only on the main thread, and only when asked. So the calling thread asks whenever the
/// library comes by, and what a handler or the progress function raises stops the work and is raised afterwards.
class Call {
 public:
  explicit Call(py::object progress = py::none())
      : progress_(std::move(progress)), outer_(std::exchange(current, this)) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { current = outer_; }

  /// For the calls of a `Reader`, which keeps its control for longer than any of them lasts.
  static bool current_should_stop() { return current != nullptr && current->should_stop(); }

  [[nodiscard]] reshard::Control control(std::optional<int> communicator) {
    reshard::Control control;
    if (communicator) control.communicator = reshard::Communicator{*communicator};
    control.should_stop = [this] { return should_stop(); };
    control.progress = [this](std::int64_t done, std::int64_t total) {
      in_python([&] { progress_.is_none() ? py::object() : progress_(done, total); });
    };
    return control;
  }

  template <class Work>
  auto run(const Work& work) {
    const auto raise_if_stopped = [&] {
      if (raised_) std::rethrow_exception(raised_);
    };
    try {
      auto result = [&] {
        const py::gil_scoped_release unlocked;
        return work();
      }();
      raise_if_stopped();
      return result;
    } catch (const reshard::Error&) {
      raise_if_stopped();
      throw;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds between_looks{50};
  static inline thread_local Call* current = nullptr;

  bool should_stop() {
    if (current == this && Clock::now() > next_look_) in_python([] {});
    return is_stopped_;
  }

  template <class Work>
  void in_python(const Work& work) {
    if (is_stopped_) return;
    const py::gil_scoped_acquire locked;
    next_look_ = Clock::now() + between_looks;
    try {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      work();
    } catch (const py::error_already_set&) {
      raised_ = std::current_exception();
      is_stopped_ = true;
    }
  }

  py::object progress_;
  Call* outer_;
  Clock::time_point next_look_ = Clock::now() + between_looks;
  std::atomic<bool> is_stopped_ = false;
  std::exception_ptr raised_;
};

/// Names and paths need not be UTF-8.
py::object text(const std::string& bytes) { return py::bytes(bytes).attr("decode")("utf-8", "surrogateescape"); }

void raise_in_python(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const reshard::Error& error) {
    const py::object type = py::module_::import("reshard._error").attr("Error");
    py::set_error(type, type(text(error.what()), std::string(name_of(error.kind())), text(error.path())));
  }
}

std::string run_command(const std::string& name, const std::vector<std::string>& paths, const Pairs& pairs,
                        std::optional<int> communicator, py::object progress) {
  Call call(std::move(progress));
  const reshard::Control control = call.control(communicator);
  const reshard::Options options(pairs.begin(), pairs.end());
  return call.run([&] {
    if (name == "inspect") return reshard::inspect(paths.at(0), options, control).json;
    if (name == "convert") return reshard::convert(paths.at(0), paths.at(1), options, control).json;
    const std::vector<std::string> sources(paths.begin(), paths.end() - 1);
    if (name == "average") return reshard::average(sources, paths.back(), options, control).json;
    if (name == "verify_average") return reshard::verify_average(sources, paths.back(), options, control).json;
    if (paths.size() == 1) return reshard::verify(paths.at(0), options, control).json;
    return reshard::compare(paths.at(0), paths.at(1), options, control).json;
  });
}

reshard::Reader open_reader(const std::string& path, const Pairs& pairs, std::optional<int> communicator) {
  Call call;
  const reshard::Control control{call.control(communicator).communicator, nullptr, Call::current_should_stop};
  return call.run([&] { return reshard::Reader(path, {pairs.begin(), pairs.end()}, control); });
}

void read_box(const reshard::Reader& reader, const std::string& key, const Shape& origin, const Shape& shape,
              const py::buffer& into) {
  const py::buffer_info memory = into.request(true);
  if (PyBuffer_IsContiguous(memory.view(), 'C') == 0) throw py::value_error("expected a contiguous buffer");
  Call().run([&] {
    reader.read(key, origin, shape, {static_cast<std::byte*>(memory.ptr), static_cast<size_t>(memory.view()->len)});
    return true;
  });
}

py::list list_tensors(const reshard::Reader& reader) {
  py::list rows;
  for (const reshard::TensorInfo& info : reader.tensors())
    rows.append(py::make_tuple(text(info.name), text(info.slot), info.dtype, info.shape, text(info.tied_to)));
  return rows;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(raise_in_python);
  module.attr("version") = RESHARD_VERSION;
  module.def("run", run_command);
  module.def("bytes_per_element", reshard::bytes_per_element);
  py::class_<reshard::Reader>(module, "Reader")
      .def(py::init(&open_reader))
      .def("format", &reshard::Reader::format)
      .def("step", &reshard::Reader::step)
      .def("bytes_read", &reshard::Reader::bytes_read)
      .def("tensors", list_tensors)
      .def("read", read_box)
      .def("plain_state", [](const reshard::Reader& reader) { return py::bytes(reader.plain_state()); });
}
