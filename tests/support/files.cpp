#include "support/files.hpp"

#include <cstdlib>
#include <filesystem>

#include "storage/path.hpp"

namespace reshard::test {
namespace {

std::string make_folder() {
  std::string path = std::filesystem::temp_directory_path() / "reshard-test-XXXXXX";
  ensure(mkdtemp(path.data()) != nullptr, "a writable temporary folder");
  return path;
}

}  // namespace

TemporaryFolder::TemporaryFolder() : path_(make_folder()), files_(local_storage(), 0, path_) {}

TemporaryFolder::~TemporaryFolder() { local_storage().remove(path_); }

std::string TemporaryFolder::operator/(std::string_view name) const { return join_path(path_, name); }

Window TemporaryFolder::window(std::string_view bytes) {
  const std::string path = *this / fmt::format("input-{}", files_.count());
  write_file(path, bytes);
  return {&files_, files_.add(path), 0, std::ssize(bytes)};
}

void write_file(const std::string& path, std::string_view bytes) {
  local_storage().make_folder(parent_of(path));
  local_storage().put(path, bytes, Durability::unsynced);
}

std::string read_file(const std::string& path) {
  return read_whole(local_storage(), path, local_storage().look_up(path).value().size);
}

Contents contents_of(const std::string& folder) {
  Contents contents;
  for (const std::string& name : files_under(local_storage(), folder))
    contents[name] = read_file(join_path(folder, name));
  return contents;
}

}  // namespace reshard::test
