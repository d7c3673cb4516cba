/// The record of finished blocks, from which a later run goes on.
///
/// It is a folder with a head and any number of entries. Each entry is a file that one rank writes once, after the
/// blocks that it names are durable. So a journal works alike on a disk and in a bucket, and at any number of ranks.
#pragma once

#include <mutex>

#include "run/journal_codec.hpp"
#include "run/output_files.hpp"

namespace reshard {

[[nodiscard]] std::optional<JournalHead> read_journal_head(Storage& storage, const std::string& folder);
void write_journal_head(Storage& storage, const std::string& folder, const JournalHead& head);

/// The sum of the entries that bear the mark. Those that are torn, or repeat another, are passed over.
[[nodiscard]] Progress read_journal(Storage& storage, const std::string& folder, const std::string& mark,
                                    const std::vector<int64_t>& file_sizes, const Catalog& catalog, int threads);

/// One rank's pen. Any thread may use it.
class Journal {
 public:
  /// An entry is written whenever `entry_bytes` have been finished; with none, only on `commit`.
  Journal(Storage& storage, const std::string& folder, const JournalHead& head, OutputFiles& files,
          std::optional<int64_t> entry_bytes);

  void note(Progress finished);
  /// Makes all that was noted durable, and then writes it down.
  void commit();
  /// Makes files durable, and writes nothing down.
  void make_durable(std::span<const size_t> files);
  [[nodiscard]] bool has_entries() const { return entries_ != 0; }

 private:
  Storage& storage_;
  std::string prefix_;
  OutputFiles& files_;
  std::optional<int64_t> entry_bytes_;

  std::mutex noting_;
  Progress noted_;
  int64_t noted_bytes_ = 0;
  int64_t notes_ = 0;

  std::mutex committing_;
  int64_t entries_ = 0;
  bool is_broken_ = false;
};

}  // namespace reshard
