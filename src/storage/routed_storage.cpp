#include "storage/routed_storage.hpp"

#include "storage/path.hpp"

namespace reshard {
namespace {

using Path = const std::string&;

/// Lasts for one call. As a temporary, `ObservedCall(observer, "read", path).on(file).read(...)` does.
class ObservedCall {
 public:
  ObservedCall(StorageObserver* observer, std::string_view call, Path path) : observer_(observer) {
    if (observer_ != nullptr) observer_->begin_call(call, path);
  }
  ObservedCall(const ObservedCall&) = delete;
  ObservedCall& operator=(const ObservedCall&) = delete;
  ~ObservedCall() {
    if (observer_ != nullptr) observer_->end_call();
  }

  template <class Target>
  Target& on(Target& target) const {
    return target;
  }

 private:
  StorageObserver* observer_;
};

template <class Interface>
class ObservedReader : public Interface {
 public:
  ObservedReader(std::unique_ptr<Interface> file, std::string path, StorageObserver* observer)
      : file_(std::move(file)), path_(std::move(path)), observer_(observer) {}

  void read(int64_t offset, std::span<const std::span<char>> buffers) override {
    observe("read").on(*file_).read(offset, buffers);
  }
  void forget_cached() override { file_->forget_cached(); }

 protected:
  [[nodiscard]] ObservedCall observe(std::string_view call) const { return {observer_, call, path_}; }
  std::unique_ptr<Interface> file_;

 private:
  std::string path_;
  StorageObserver* observer_;
};

class ObservedFile final : public ObservedReader<File> {
 public:
  using ObservedReader::ObservedReader;

  void write(int64_t offset, std::string_view bytes) override { observe("write").on(*file_).write(offset, bytes); }
  void start_write_back(Range range) override { observe("write back").on(*file_).start_write_back(range); }
  void sync() override { observe("sync").on(*file_).sync(); }
  void close() override { observe("close").on(*file_).close(); }
};

class RoutedStorage final : public Storage, Disk, Uploads {
 public:
  RoutedStorage(std::unique_ptr<Storage> buckets, StorageObserver* observer)
      : buckets_(std::move(buckets)), observer_(observer) {}

  std::optional<FolderEntry> look_up(Path path) override { return observe("look up", path).on(of(path)).look_up(path); }
  std::vector<FolderEntry> list_all(Path folder) override {
    return observe("list", folder).on(of(folder)).list_all(folder);
  }
  std::shared_ptr<const void> list_once(Path path) override {
    return observe("list", path).on(of(path)).list_once(path);
  }
  void refresh(Path path) override { observe("look up", path).on(of(path)).refresh(path); }
  std::string resolve(Path path) override { return observe("resolve", path).on(of(path)).resolve(path); }
  std::optional<std::string> link_target(Path path) override {
    return observe("read the link", path).on(of(path)).link_target(path);
  }
  [[nodiscard]] StorageTraits traits(Path path) const override { return of(path).traits(path); }
  bool is_slow_to_answer(Path path) override { return observe("look up", path).on(of(path)).is_slow_to_answer(path); }
  std::string identity(Path path) override { return observe("look up", path).on(of(path)).identity(path); }
  std::unique_ptr<FileReader> open_to_read(Path path, const std::string& version) override {
    return std::make_unique<ObservedReader<FileReader>>(observe("open", path).on(of(path)).open_to_read(path, version),
                                                        path, observer_);
  }
  void put(Path path, std::string_view bytes, Durability durability) override {
    observe("put", path).on(of(path)).put(path, bytes, durability);
  }
  /// Not observed, since it may rightly wait.
  std::unique_ptr<Lock> try_lock(Path folder) override { return of(folder).try_lock(folder); }
  void make_folder(Path path) override { observe("make the folder", path).on(of(path)).make_folder(path); }
  void remove(Path path) override { observe("remove", path).on(of(path)).remove(path); }
  void remove_file(Path path) override { observe("remove", path).on(of(path)).remove_file(path); }
  void remove_folder_if_empty(Path path) override { observe("remove", path).on(of(path)).remove_folder_if_empty(path); }

  Disk& disk() override { return *this; }
  Uploads& uploads() override { return *this; }

 private:
  std::unique_ptr<File> open_to_write(Path path) override {
    return observed(observe("open", path).on(of(path).disk()).open_to_write(path), path);
  }
  std::unique_ptr<File> create(Path path, int64_t size) override {
    return observed(observe("create", path).on(of(path).disk()).create(path, size), path);
  }
  std::unique_ptr<File> create_temporary(Path folder) override {
    return observed(observe("create", folder).on(local_storage().disk()).create_temporary(folder), folder);
  }
  void make_link(Path path, const std::string& target) override {
    observe("link", path).on(of(path).disk()).make_link(path, target);
  }
  void sync_folder(Path path) override { observe("sync", path).on(of(path).disk()).sync_folder(path); }
  void rename(Path from, Path to) override { observe("rename", to).on(of(to).disk()).rename(from, to); }
  void set_mode(Path path, int mode) override {
    observe("set the mode", path).on(of(path).disk()).set_mode(path, mode);
  }
  Mount mount_of(Path path) override { return observe("look up", path).on(of(path).disk()).mount_of(path); }

  std::string begin_upload(Path path, const std::string& mark) override {
    return observe("begin an upload", path).on(of(path).uploads()).begin_upload(path, mark);
  }
  std::string put_part(const Upload& upload, int64_t part, std::string_view bytes) override {
    return observe("upload", upload.path).on(of(upload.path).uploads()).put_part(upload, part, bytes);
  }
  bool complete_upload(const Upload& upload, std::span<const std::string> receipts) override {
    return observe("complete the upload", upload.path).on(of(upload.path).uploads()).complete_upload(upload, receipts);
  }
  bool put_new(Path path, std::string_view bytes, const std::string& mark) override {
    return observe("put", path).on(of(path).uploads()).put_new(path, bytes, mark);
  }
  void abort_upload(const Upload& upload) override {
    observe("abort the upload", upload.path).on(of(upload.path).uploads()).abort_upload(upload);
  }
  bool has_upload(const Upload& upload) override {
    return observe("list parts", upload.path).on(of(upload.path).uploads()).has_upload(upload);
  }
  std::vector<std::string> uploads_to(Path path) override {
    return observe("list uploads", path).on(of(path).uploads()).uploads_to(path);
  }
  std::string mark_of(Path path) override { return observe("look up", path).on(of(path).uploads()).mark_of(path); }

  [[nodiscard]] ObservedCall observe(std::string_view call, Path path) const { return {observer_, call, path}; }
  [[nodiscard]] std::unique_ptr<File> observed(std::unique_ptr<File> file, Path path) const {
    return std::make_unique<ObservedFile>(std::move(file), path, observer_);
  }
  [[nodiscard]] Storage& of(Path path) const {
    if (!is_url(path)) return local_storage();
    if (!buckets_) throw Error(ErrorKind::usage, path, "expected a path on a disk, found a URL");
    return *buckets_;
  }

  std::unique_ptr<Storage> buckets_;
  StorageObserver* observer_;
};

}  // namespace

std::unique_ptr<Storage> make_routed_storage(std::unique_ptr<Storage> buckets, StorageObserver* observer) {
  return std::make_unique<RoutedStorage>(std::move(buckets), observer);
}

}  // namespace reshard
