#include "comm/mpi_library.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include <dlfcn.h>
#include <link.h>

#include "base/errors.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

namespace fs = std::filesystem;

struct LibraryName {
  MpiFamily family;
  std::string_view abi;
  std::string_view file;
};

constexpr std::array library_names{
    LibraryName{MpiFamily::open_mpi, "openmpi", "libmpi.so.40"},
    LibraryName{MpiFamily::mpich, "mpich", "libmpi.so.12"},
    LibraryName{MpiFamily::mpich, "mpich", "libmpich.so.12"},
    LibraryName{MpiFamily::mpich, "standard", "libmpi_abi.so.1"},
};

/// Open MPI's components look for its symbols among the global ones, and so do our plug-ins.
void* open_globally(const std::string& path) { return ::dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL); }

std::string loader_failure() {
  const char* text = ::dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
  return text == nullptr ? "" : text;
}

std::string_view abi_of(void* library) {
  int major = 0;
  int minor = 0;
  if (void* ask = ::dlsym(library, "MPI_Abi_get_version")) reinterpret_cast<int (*)(int*, int*)>(ask)(&major, &minor);
  if (major > 0) return "standard";
  if (::dlsym(library, "ompi_mpi_comm_world") != nullptr) return "openmpi";
  return ::dlsym(library, "MPIR_Dup_fn") != nullptr ? "mpich" : "other";
}

/// The plug-ins lie on the search path that the build gives to each program and library.
MpiLibrary with_plugin(void* library, const std::string& asked) {
  Dl_info found{};
  if (::dladdr(::dlsym(library, "MPI_Init_thread"), &found) == 0)
    throw usage_error("expected an MPI library, but '{}' has no MPI_Init_thread; see RESHARD_LIBMPI", asked);
  MpiLibrary result{{}, found.dli_fname};
  const std::string plugin = fmt::format("libreshard_mpi_{}.so", abi_of(library));
  void* opened = ::dlopen(plugin.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = opened == nullptr ? nullptr : ::dlsym(opened, RESHARD_MPI_ENTRY_NAME);
  if (entry == nullptr)
    throw usage_error(
        "found the MPI library '{}', but cannot load its plug-in ({}); install reshard's wheel, or build reshard "
        "against that MPI",
        result.path, loader_failure());
  reinterpret_cast<void (*)(ReshardMpi*)>(entry)(&result);
  return result;
}

/// Python loads its modules' libraries apart from the global symbols. Null if the process has no MPI.
void* loaded_library() {
  if (void* program = ::dlopen(nullptr, RTLD_NOW); ::dlsym(program, "MPI_Init_thread") != nullptr) return program;
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* object, size_t /*size*/, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
    return 0;
  };
  ::dl_iterate_phdr(add, &paths);
  for (const std::string& path : paths) {
    if (!fs::path(path).filename().string().starts_with("libmpi")) continue;
    if (void* library = open_globally(path); library != nullptr && ::dlsym(library, "MPI_Init_thread") != nullptr)
      return library;
  }
  return nullptr;
}

/// In the order of preference: beside the launcher, wherever the loader looks, and in our own Python environment.
std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders;
  const std::vector<std::string> programs = programs_from_this_one_up();
  const auto is_launcher = [](const std::string& path) {
    return matches_glob("*/@(mpirun|mpiexec|orterun|orted|prterun|prted|prte|hydra_*proxy)*([!/])", path);
  };
  if (const auto launcher = std::ranges::find_if(programs, is_launcher); launcher != programs.end()) {
    for (const char* folder : {"lib", "lib64", "lib/release"})
      folders.push_back(fs::path(*launcher).parent_path().parent_path() / folder);
  }
  folders.emplace_back();
  if (const size_t at = programs.empty() ? std::string::npos : programs.front().rfind("/site-packages/");
      at != std::string::npos)
    folders.push_back(fs::path(programs.front().substr(0, at)).parent_path());
  return folders;
}

/// Only those that this build has plug-ins for, and the launcher's own family first.
std::vector<std::string> library_files(MpiFamily family) {
  std::vector<std::string> files;
  for (const bool is_own : {true, false}) {
    for (const LibraryName& name : library_names) {
      if ((name.family == family) == is_own && contains(RESHARD_MPI_ABIS, name.abi)) files.emplace_back(name.file);
    }
  }
  if (const std::string built_with = RESHARD_MPI_BUILT_WITH;
      !built_with.empty() && std::ranges::count(files, built_with) == 0)
    files.push_back(built_with);
  return files;
}

}  // namespace

std::string MpiLibrary::version() const {
  const std::string_view all = describe_library();
  return replace_all(all.substr(0, all.find_first_of(",\n")), "\t", " ");
}

MpiLibrary mpi_library_for(const Launcher& launcher) {
  if (const std::string named = environment("RESHARD_LIBMPI"); !named.empty()) {
    void* library = open_globally(named);
    if (library == nullptr)
      throw usage_error("cannot load the MPI library that RESHARD_LIBMPI names: {}", loader_failure());
    return with_plugin(library, named);
  }
  if (void* library = loaded_library()) return with_plugin(library, "");
  const std::vector<std::string> files = library_files(launcher.family);
  const std::vector<fs::path> folders = library_folders();
  for (const std::string& file : files) {
    for (const fs::path& folder : folders) {
      if (void* library = open_globally(folder / file)) return with_plugin(library, file);
      // Another library of that name, or of another family, would not fit the launcher.
      if (std::error_code unknown; !folder.empty() && fs::exists(folder / file, unknown))
        throw usage_error("cannot load the MPI library '{}': {}", (folder / file).string(), loader_failure());
    }
  }
  if (files.empty())
    throw usage_error(
        "this reshard was built without MPI; install its wheel, build it where MPI is installed, or start it without a "
        "launcher");
  throw usage_error(
      "was started as an MPI job, but found no MPI library ({}); load your site's MPI module, run 'pip install {}', or "
      "name the library in RESHARD_LIBMPI",
      join(files, ", "), launcher.family == MpiFamily::mpich ? "mpich" : "openmpi");
}

MpiLibrary mpi_library_of_caller() {
  void* library = loaded_library();
  if (library == nullptr)
    throw usage_error("was given a communicator, but the program has loaded no MPI library; call MPI_Init first");
  return with_plugin(library, "");
}

}  // namespace reshard
