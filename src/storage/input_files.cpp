#include "storage/input_files.hpp"

#include <algorithm>
#include <cstring>

#include <sys/resource.h>

namespace reshard {
namespace {

/// Half of the descriptors that the process may have. The rest are for MPI and the output.
size_t descriptor_budget() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return 64;
  return std::clamp<size_t>(limit.rlim_cur / 2, 4, 2048);
}

}  // namespace

InputFiles::InputFiles(Storage& storage, int rank, std::string scratch_folder)
    : storage_(storage), rank_(rank), scratch_folder_(std::move(scratch_folder)), most_open_(descriptor_budget()) {}

FileId InputFiles::add(std::string path, std::string version, Storage* storage) {
  files_.push_back({std::move(path), std::move(version), storage != nullptr ? storage : &storage_});
  return static_cast<FileId>(files_.size() - 1);
}

FileId InputFiles::add_open(std::string label, std::shared_ptr<FileReader> reader) {
  files_.push_back({std::move(label), "", nullptr, std::move(reader)});
  return static_cast<FileId>(files_.size() - 1);
}

std::string InputFiles::path(FileId file) const {
  return file < files_.size() ? files_[file].path : "data unpacked into the scratch folder";
}

std::shared_ptr<FileReader> InputFiles::opened(FileId file) {
  std::unique_lock lock(mutex_);
  if (const auto scratch = ScratchId::of(file)) {
    ensure(scratch->rank == rank_, "scratch data to be read by the rank that unpacked it");
    return scratch_.at(scratch->index).file;
  }
  Input& input = files_.at(file);
  if (input.storage == nullptr) return input.open;
  if (!input.open) {
    lock.unlock();  // Opening is slow on a network file system.
    std::shared_ptr<FileReader> fresh = input.storage->open_to_read(input.path, input.version);
    lock.lock();
    input.was_read = true;
    if (!input.open) {
      input.open = std::move(fresh);
      input.place = recently_used_.insert(recently_used_.begin(), file);
    }
  }
  recently_used_.splice(recently_used_.begin(), recently_used_, input.place);
  if (recently_used_.size() > most_open_) {
    files_[recently_used_.back()].open.reset();
    recently_used_.pop_back();
  }
  return input.open;
}

void InputFiles::read(FileId file, int64_t offset, std::span<const std::span<char>> buffers) {
  opened(file)->read(offset, buffers);
  if (file >= ScratchId::first) return;
  for (const std::span<char> buffer : buffers) bytes_read_ += std::ssize(buffer);
}

StorageTraits InputFiles::traits(FileId file) const {
  return file < files_.size() && files_[file].storage != nullptr ? files_[file].storage->traits(files_[file].path)
                                                                 : StorageTraits();
}

void InputFiles::check_unchanged() {
  for (const Input& input : files_) {
    if (!input.was_read || input.version.empty() || input.storage->traits(input.path).pins_reads) continue;
    // One that has been deleted since, as an old step may be, was read whole all the same.
    const std::optional<FolderEntry> now = input.storage->look_up(input.path);
    if (now && now->version != input.version) throw changed_during_run(input.path);
  }
}

Record InputFiles::spill(const Producer& produce) {
  // Streams of unknown length cannot share a file while they grow, so each thread takes one that is idle.
  std::unique_lock lock(mutex_);
  const auto index = static_cast<int>(std::ranges::find(scratch_, false, &Scratch::busy) - scratch_.begin());
  ensure(index < ScratchId::per_rank, "a free scratch file");
  if (index == std::ssize(scratch_)) scratch_.push_back({storage_.disk().create_temporary(scratch_folder_)});
  Scratch& scratch = scratch_[index];
  scratch.busy = true;
  lock.unlock();
  const auto set_idle = [&](Scratch* used) {
    const std::lock_guard relock(mutex_);
    used->busy = false;
  };
  const std::unique_ptr<Scratch, decltype(set_idle)> lease(&scratch, set_idle);

  const int64_t base = scratch.size;
  produce([&](std::string_view bytes) {
    scratch.file->write(scratch.size, bytes);
    scratch.size += std::ssize(bytes);
  });
  return {base, scratch.size - base, ScratchId{rank_, index}.file()};
}

Window Window::part(int64_t offset, int64_t count, std::string_view what) const {
  if (offset < 0 || count < 0 || offset > length || count > length - offset) {
    throw input_error("{} should take {} bytes from byte {}, but there are only {}; was the file cut short?", what,
                      count, offset, length);
  }
  return {files, file, base + offset, count, fetched};
}

std::string Window::read(int64_t offset, int64_t count, std::string_view what) const {
  const Window wanted = part(offset, count, what);
  for (const Fetched& held : fetched) {
    if (wanted.base >= held.offset && wanted.base + count <= held.offset + std::ssize(held.bytes))
      return std::string(held.bytes.substr(wanted.base - held.offset, count));
  }
  if (is_made(file) && count != 0)
    throw input_error("has {} in the midst of compressed data; save it without compression", what);
  std::string bytes(static_cast<size_t>(count), '\0');
  if (count != 0) files->read(file, wanted.base, std::span<char>(bytes));
  return bytes;
}

}  // namespace reshard
