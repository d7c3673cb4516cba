/// Where one rank's finished blocks go. Files are known by their numbers, and all calls may come from several threads.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "run/small_objects.hpp"
#include "storage/storage.hpp"

namespace reshard {

class OutputFiles {
 public:
  virtual ~OutputFiles() = default;

  /// Returns the receipt of an upload, and nothing for a file.
  virtual std::string put(size_t file, int64_t offset, std::string_view block) = 0;
  /// This rank has no more blocks of the file.
  virtual void leave(size_t /*file*/) {}
  /// Returns when all that was put into these files is durable.
  virtual void make_durable(std::span<const size_t> /*files*/) {}

  /// If not, what is put there is lost with the process, and no journal may count it.
  [[nodiscard]] virtual bool stores_at_once(size_t /*file*/) const { return true; }
  /// If not, a block must be final when it is put.
  [[nodiscard]] virtual bool can_amend() const { return false; }
  /// Lets `change` alter the bytes of some ranges that were put earlier.
  virtual void amend(size_t /*file*/, std::span<const Range> /*ranges*/,
                     const std::function<void(size_t range, std::span<char>)>& /*change*/) {}
};

/// The files exist already, at their full size.
[[nodiscard]] std::unique_ptr<OutputFiles> files_on_disk(Storage& storage, std::vector<std::string> paths,
                                                         Durability durability, int threads);

/// Each file is created, written from front to back, synced and closed, and never opened again.
[[nodiscard]] std::unique_ptr<OutputFiles> sequential_files(Storage& storage, std::vector<std::string> paths);

/// The uploads have been begun, and those without an id are small objects. `sizes` are those of the objects.
[[nodiscard]] std::unique_ptr<OutputFiles> files_in_bucket(Storage& storage, std::vector<Upload> uploads,
                                                           std::vector<int64_t> sizes, SmallObjects& small);

/// For working out the CRCs of an output without writing it.
[[nodiscard]] std::unique_ptr<OutputFiles> files_nowhere();

}  // namespace reshard
