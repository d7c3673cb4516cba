/// `reshard._core`: the C++ API as it is, without the GIL and with Ctrl-C. The package's Python makes it pleasant.
#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <utility>

#include "objects.hpp"
#include "reshard/reshard.hpp"

namespace reshard::python {
namespace {

using Inputs = std::vector<PyObject*>;

/// Python runs signal handlers only on the main thread, and only when asked. So the calling thread asks whenever the
/// library comes by, and what a handler or the progress function raises stops the work and is raised afterwards.
class Call {
 public:
  explicit Call(PyObject* progress = Py_None) : progress_(progress), outer_(std::exchange(current, this)) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { current = outer_; }

  /// For the calls of a `Reader`, which keeps its control for longer than any of them lasts.
  static bool current_should_stop() { return current != nullptr && current->should_stop(); }

  [[nodiscard]] Control control(PyObject* communicator) {
    Control control;
    if (communicator != Py_None) control.communicator = Communicator{static_cast<int>(integer_of(communicator))};
    control.should_stop = [this] { return should_stop(); };
    control.progress = [this](std::int64_t done, std::int64_t total) {
      in_python([&] {
        if (progress_ != Py_None) own(PyObject_CallObject(progress_, tuple_of(done, total).get()));
      });
    };
    return control;
  }

  template <class Work>
  auto run(const Work& work) {
    try {
      auto result = [&] {
        const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> unlocked(PyEval_SaveThread(),
                                                                                PyEval_RestoreThread);
        return work();
      }();
      raise_if_stopped();
      return result;
    } catch (const Error&) {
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

  void in_python(const std::function<void()>& work) {
    if (is_stopped_) return;
    const PyGILState_STATE locked = PyGILState_Ensure();
    next_look_ = Clock::now() + between_looks;
    try {
      if (PyErr_CheckSignals() != 0) throw Raised();
      work();
    } catch (const Raised&) {
      PyErr_Fetch(&raised_[0], &raised_[1], &raised_[2]);
      is_stopped_ = true;
    }
    PyGILState_Release(locked);
  }

  void raise_if_stopped() {
    if (!is_stopped_) return;
    PyErr_Restore(raised_[0], raised_[1], raised_[2]);
    throw Raised();
  }

  PyObject* progress_;
  Call* outer_;
  Clock::time_point next_look_ = Clock::now() + between_looks;
  std::atomic<bool> is_stopped_ = false;
  std::array<PyObject*, 3> raised_{};  ///< The type, the value and the traceback.
};

Options options_of(PyObject* pairs) {
  Options options;
  for (const auto& pair : items_of(pairs, [](PyObject* both) { return items_of(both, bytes_of); }))
    options.emplace(pair.at(0), pair.at(1));
  return options;
}

Object run_command(const Inputs& inputs) {
  const std::string name = bytes_of(inputs.at(0));
  const std::vector<std::string> paths = items_of(inputs.at(1), bytes_of);
  const Options options = options_of(inputs.at(2));
  Call call(inputs.at(4));
  const Control control = call.control(inputs.at(3));
  return to_python(call.run([&] {
    if (name == "inspect") return inspect(paths.at(0), options, control).json;
    if (name == "convert") return convert(paths.at(0), paths.at(1), options, control).json;
    const std::vector<std::string> sources(paths.begin(), paths.end() - 1);
    if (name == "average") return average(sources, paths.back(), options, control).json;
    if (name == "verify_average") return verify_average(sources, paths.back(), options, control).json;
    if (paths.size() == 1) return verify(paths.at(0), options, control).json;
    return compare(paths.at(0), paths.at(1), options, control).json;
  }));
}

constexpr const char* reader_name = "reshard.Reader";

const Reader& reader_in(PyObject* capsule) {
  const void* reader = PyCapsule_GetPointer(capsule, reader_name);
  if (reader == nullptr) throw Raised();
  return *static_cast<const Reader*>(reader);
}

Object open_reader(const Inputs& inputs) {
  const std::string path = bytes_of(inputs.at(0));
  const Options options = options_of(inputs.at(1));
  Call call;
  const Control control{call.control(inputs.at(2)).communicator, nullptr, Call::current_should_stop};
  std::unique_ptr<Reader> reader = call.run([&] { return std::make_unique<Reader>(path, options, control); });
  return own(PyCapsule_New(reader.release(), reader_name, [](PyObject* capsule) {
    delete static_cast<Reader*>(PyCapsule_GetPointer(capsule, reader_name));
  }));
}

Object describe_reader(const Inputs& inputs) {
  const Reader& reader = reader_in(inputs.at(0));
  return tuple_of(reader.format(), reader.step(), list_of(reader.tensors(), [](const TensorInfo& info) {
                    return tuple_of(info.name, info.slot, info.dtype, list_of(info.shape, std::identity()),
                                    info.tied_to);
                  }));
}

/// The stable ABI of Python 3.10 has no buffers, so the memory comes as its address and size.
Object read_box(const Inputs& inputs) {
  const Reader& reader = reader_in(inputs.at(0));
  const std::string key = bytes_of(inputs.at(1));
  const std::vector<std::int64_t> origin = items_of(inputs.at(2), integer_of);
  const std::vector<std::int64_t> shape = items_of(inputs.at(3), integer_of);
  const std::span into(static_cast<std::byte*>(PyLong_AsVoidPtr(inputs.at(4))), integer_of(inputs.at(5)));
  Call().run([&] {
    reader.read(key, origin, shape, into);
    return true;
  });
  return own(Py_NewRef(Py_None));
}

Object plain_state(const Inputs& inputs) {
  const std::string bytes = reader_in(inputs.at(0)).plain_state();
  return own(PyBytes_FromStringAndSize(bytes.data(), std::ssize(bytes)));
}

Object bytes_read(const Inputs& inputs) { return to_python(reader_in(inputs.at(0)).bytes_read()); }

Object element_size(const Inputs& inputs) {
  return to_python(static_cast<std::int64_t>(bytes_per_element(bytes_of(inputs.at(0)))));
}

void raise_in_python(const Error& error) {
  const Object type = own(PyObject_GetAttrString(own(PyImport_ImportModule("reshard._error")).get(), "Error"));
  PyErr_SetObject(type.get(),
                  tuple_of(std::string(error.what()), std::string(name_of(error.kind())), error.path()).get());
}

/// No exception of C++ may pass into Python.
template <Object (*function)(const Inputs&)>
PyObject* guarded(PyObject* /*module*/, PyObject* arguments) {
  try {
    try {
      return function(items_of(arguments, [](PyObject* item) { return item; })).release();
    } catch (const Error& error) {
      raise_in_python(error);
    }
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& failure) {
    PyErr_SetString(PyExc_RuntimeError, failure.what());
  }
  return nullptr;
}

}  // namespace
}  // namespace reshard::python

PyMODINIT_FUNC PyInit__core() {  // NOLINT(bugprone-reserved-identifier): Python derives it from the module's name
  using namespace reshard::python;
  static std::array<PyMethodDef, 8> functions{{{"run", guarded<run_command>, METH_VARARGS},
                                               {"open", guarded<open_reader>, METH_VARARGS},
                                               {"describe", guarded<describe_reader>, METH_VARARGS},
                                               {"read", guarded<read_box>, METH_VARARGS},
                                               {"plain_state", guarded<plain_state>, METH_VARARGS},
                                               {"bytes_read", guarded<bytes_read>, METH_VARARGS},
                                               {"bytes_per_element", guarded<element_size>, METH_VARARGS}}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "_core", nullptr, -1, functions.data()};
  Object module(PyModule_Create(&definition));
  return module && PyModule_AddStringConstant(module.get(), "version", RESHARD_VERSION) == 0 ? module.release()
                                                                                             : nullptr;
}
