/// Local storage that a test can make fail at any change of a folder.
#pragma once

#include <functional>

#include "storage/storage.hpp"

namespace reshard::test {

class FaultyStorage final : public Storage {
 public:
  /// Called before each change, with its name and path. It throws to make the change fail.
  std::function<void(std::string_view change, const std::string& path)> before_change;

  std::optional<FolderEntry> look_up(const std::string& path) override { return real_.look_up(path); }
  std::vector<FolderEntry> list(const std::string& folder) override { return real_.list(folder); }
  std::string resolve(const std::string& path) override { return real_.resolve(path); }
  bool same_file(const std::string& a, const std::string& b) override { return real_.same_file(a, b); }
  std::unique_ptr<File> open_to_read(const std::string& path) override { return real_.open_to_read(path); }
  std::unique_ptr<File> create_temporary(const std::string& folder) override { return real_.create_temporary(folder); }
  std::unique_ptr<File> try_lock(const std::string& path) override { return real_.try_lock(path); }

  std::unique_ptr<File> open_to_write(const std::string& path) override {
    return after("write", path).open_to_write(path);
  }
  std::unique_ptr<File> create(const std::string& path, int64_t size) override {
    return after("create", path).create(path, size);
  }
  void make_folder(const std::string& path) override { after("make folder", path).make_folder(path); }
  void sync_folder(const std::string& path) override { after("sync folder", path).sync_folder(path); }
  void rename(const std::string& from, const std::string& to) override { after("rename", to).rename(from, to); }
  void remove(const std::string& path) override { after("remove", path).remove(path); }
  void remove_folder_if_empty(const std::string& path) override { after("remove", path).remove_folder_if_empty(path); }

 private:
  Storage& after(std::string_view change, const std::string& path) {
    if (before_change) before_change(change, path);
    return real_;
  }

  Storage& real_ = local_storage();
};

}  // namespace reshard::test
