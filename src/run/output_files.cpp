#include "run/output_files.hpp"

#include <atomic>
#include <mutex>
#include <utility>

#include "base/parallel.hpp"
#include "plan/partition.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

class FilesOnDisk final : public OutputFiles {
 public:
  FilesOnDisk(Disk& disk, std::vector<std::string> paths, Durability durability, int threads)
      : disk_(disk), paths_(std::move(paths)), durability_(durability), threads_(threads), slots_(paths_.size()) {}

  std::string put(size_t file, int64_t offset, std::string_view block) override {
    Slot& slot = slots_[file];
    std::unique_lock lock(slot.mutex);
    if (!slot.open) slot.open = disk_.open_to_write(paths_[file]);
    File& open = *slot.open;
    lock.unlock();
    open.write(offset, block);
    if (durability_ == Durability::synced) open.start_write_back({offset, offset + std::ssize(block)});
    slot.is_dirty = true;
    return "";
  }

  void leave(size_t file) override {
    Slot& slot = slots_[file];
    const std::scoped_lock lock(slot.mutex, slot.syncing);
    if (slot.open) std::exchange(slot.open, nullptr)->close();
  }

  void make_durable(std::span<const size_t> files) override {
    parallel_for(files.size(), threads_, [&](size_t i, int /*thread*/) { sync(files[i]); });
  }

  [[nodiscard]] bool can_amend() const override { return true; }

  void amend(size_t file, std::span<const Range> ranges,
             const std::function<void(size_t, std::span<char>)>& change) override {
    const std::unique_ptr<File> open = disk_.open_to_write(paths_[file]);
    for (size_t i = 0; i < ranges.size(); ++i) {
      std::string bytes(static_cast<size_t>(ranges[i].size()), '\0');
      const std::span<char> buffer(bytes);
      open->read(ranges[i].begin, {&buffer, 1});
      change(i, buffer);
      open->write(ranges[i].begin, bytes);
    }
    open->close();
    slots_[file].is_dirty = true;
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::mutex syncing;  ///< Keeps the file open, without holding up those who write.
    std::unique_ptr<File> open;
    std::atomic<bool> is_dirty = false;
  };

  void sync(size_t file) {
    Slot& slot = slots_[file];
    if (!slot.is_dirty.exchange(false)) return;
    std::unique_lock lock(slot.mutex);
    const std::lock_guard stay_open(slot.syncing);
    File* open = slot.open.get();
    lock.unlock();
    const std::unique_ptr<File> reopened = open == nullptr ? disk_.open_to_write(paths_[file]) : nullptr;
    File& written = open != nullptr ? *open : *reopened;
    written.sync();
    written.forget_cached();  // Or a large output would push everything else out of the page cache.
  }

  Disk& disk_;
  std::vector<std::string> paths_;
  Durability durability_;
  int threads_;
  std::vector<Slot> slots_;
};

class SequentialFiles final : public OutputFiles {
 public:
  SequentialFiles(Storage& storage, std::vector<std::string> paths)
      : storage_(storage), paths_(std::move(paths)), open_(paths_.size()) {}

  std::string put(size_t file, int64_t offset, std::string_view block) override {
    if (offset == 0) {
      storage_.make_folder(parent_of(paths_[file]));  // Another node's empty folder is none on some mounts.
      storage_.remove(paths_[file]);                  // An earlier run may have begun it.
      open_[file] = storage_.disk().create(paths_[file], 0);
    }
    open_[file]->write(offset, block);
    return "";
  }

  void leave(size_t file) override {
    open_[file]->sync();
    std::exchange(open_[file], nullptr)->close();
  }

 private:
  Storage& storage_;
  std::vector<std::string> paths_;
  std::vector<std::unique_ptr<File>> open_;
};

class FilesInBucket final : public OutputFiles {
 public:
  FilesInBucket(Uploads& bucket, std::vector<Upload> uploads, std::vector<int64_t> sizes, SmallObjects& small)
      : bucket_(bucket), uploads_(std::move(uploads)), sizes_(std::move(sizes)), small_(small) {}

  std::string put(size_t file, int64_t offset, std::string_view block) override {
    if (stores_at_once(file)) return bucket_.put_part(uploads_[file], offset / part_bytes_for(sizes_[file]), block);
    ensure(std::ssize(block) == sizes_[file], "a small object to be one block");
    small_.hold(uploads_[file].path, block);
    return "held";
  }
  [[nodiscard]] bool stores_at_once(size_t file) const override { return !uploads_[file].id.empty(); }

 private:
  Uploads& bucket_;
  std::vector<Upload> uploads_;
  std::vector<int64_t> sizes_;
  SmallObjects& small_;
};

class FilesNowhere final : public OutputFiles {
 public:
  std::string put(size_t /*file*/, int64_t /*offset*/, std::string_view /*block*/) override { return ""; }
  [[nodiscard]] bool can_amend() const override { return true; }
};

}  // namespace

std::unique_ptr<OutputFiles> files_on_disk(Storage& storage, std::vector<std::string> paths, Durability durability,
                                           int threads) {
  return std::make_unique<FilesOnDisk>(storage.disk(), std::move(paths), durability, threads);
}

std::unique_ptr<OutputFiles> sequential_files(Storage& storage, std::vector<std::string> paths) {
  return std::make_unique<SequentialFiles>(storage, std::move(paths));
}

std::unique_ptr<OutputFiles> files_in_bucket(Storage& storage, std::vector<Upload> uploads, std::vector<int64_t> sizes,
                                             SmallObjects& small) {
  return std::make_unique<FilesInBucket>(storage.uploads(), std::move(uploads), std::move(sizes), small);
}

std::unique_ptr<OutputFiles> files_nowhere() { return std::make_unique<FilesNowhere>(); }

}  // namespace reshard
