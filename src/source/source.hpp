/// What a format's reader sees of the paths that the user gave.
///
/// Every call gives the same answer on every rank, and all ranks must make the same calls. A reader that decides only
/// on those answers is therefore right on any number of ranks, wherever the files lie, without knowing of either.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "codec/manifest.hpp"
#include "codec/pickle.hpp"
#include "source/inputs.hpp"
#include "source/unreadable.hpp"

namespace reshard {

struct SourceFile {
  FileId id = 0;
  std::string name;  ///< Relative to the source. Notes and the fingerprint use this.
  std::string path;  ///< As the user would type it. Errors use this.
  int64_t size = 0;
  int64_t base = 0;        ///< Where it starts in the file `id`.
  bool is_inside = false;  ///< It lies inside a file of the source, or was unpacked from one.
  std::string version;     ///< As in `FolderEntry`.
  int64_t modified = 0;
  int mode = 0;
};

using SourceFiles = std::vector<const SourceFile*>;

struct SourceRange {
  const SourceFile* file;
  Range range;
};

class Source {
 public:
  /// Several folders are laid over one another. Throws if a path names nothing.
  /// They lie on the run's own storage unless another is given.
  Source(Inputs& inputs, const std::vector<std::string>& paths, Storage* storage = nullptr);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  /// The paths, for messages.
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] Catalog& catalog() { return inputs_.catalog; }
  [[nodiscard]] size_t ranks() const { return inputs_.group.size(); }
  /// The folders that the user named.
  [[nodiscard]] const std::vector<std::string>& roots() const { return roots_; }
  /// The runs that the user named, where the source is a step of one.
  [[nodiscard]] const std::vector<std::string>& runs() const { return runs_; }
  void add_run(std::string path) { runs_.push_back(std::move(path)); }
  /// Whether the user named folders only, and no single files.
  [[nodiscard]] bool is_folder() const { return named_.empty(); }

  /// The permissions of a folder that has been listed, or of the source itself.
  [[nodiscard]] int mode_of(const std::string& folder) const { return modes_.contains(folder) ? modes_.at(folder) : 0; }
  /// A folder of the source, under each root that has it.
  std::vector<std::string> paths_of(const std::string& folder);
  /// Leaves these names out of every listing. Call it first.
  void hide(std::set<std::string> names) { hidden_ = std::move(names); }

  /// The files directly in a folder of the source, in natural order. The top also has every file named by itself.
  /// What cannot be read is listed as empty, and using it is an error.
  SourceFiles files(const std::string& folder = "");
  std::vector<std::string> folders(const std::string& folder = "");
  const SourceFile* find(const std::string& name);
  /// All the files at the top, and those that merely lie beside a file named by itself.
  SourceFiles neighbours();
  /// Whether the folder of the named files may not be listed.
  [[nodiscard]] bool has_hidden_neighbours() const { return has_hidden_neighbours_; }

  /// The source's `reshard.json`, if we wrote it.
  const std::optional<Manifest>& manifest();
  /// Makes it the one in a folder of the source, which is the checkpoint's own. Its files keep their names in the
  /// source.
  void take_manifest_from(const std::string& folder);
  /// Whether that manifest lists the file.
  bool wrote(const SourceFile& file) { return manifest() && manifest()->find(file.name) != nullptr; }
  /// The first bytes of each file, enough to tell its kind.
  std::vector<std::string> heads(const SourceFiles& files);

  /// Reduces each file to a small summary, of any type that `pack` takes, and returns all of them in order.
  /// `summarize(file, window)` runs once per file, on some thread of a rank that can read it. It must not touch the
  /// source or change shared state. Bad input is laid at the file's door, and all ranks throw that of the first
  /// such file.
  template <class Summarize>
  auto scan(const SourceFiles& files, const Summarize& summarize) {
    for (const SourceFile* file : files) use(*file);
    return probe(files, summarize);
  }

  /// The same, for files that may turn out to be no part of the checkpoint.
  template <class Summarize>
  auto probe(const SourceFiles& files, const Summarize& summarize) {
    std::vector<Batch> batches;
    for (size_t i = 0; i < files.size(); ++i) batches.push_back({files[i], i, i + 1});
    return summaries_of(batches, {}, [&](size_t i, const Window& window) { return summarize(*files[i], window); });
  }

  /// The same for many archives inside files, such as DCP's chunks, which are best sorted by file and offset. All
  /// threads share them, and the head and the tail of each are fetched ahead. `summarize(index, window)` gets the
  /// window of the whole file.
  template <class Summarize>
  auto scan_ranges(std::span<const SourceRange> ranges, const Summarize& summarize) {
    return summaries_of(batches_of(ranges), ranges, summarize);
  }

  template <class Summarize>
  auto scan_one(const SourceFile& file, const Summarize& summarize) {
    return std::move(scan({&file}, summarize).front());
  }

  /// The files that pass `test(window)`, which runs as `probe` runs its function.
  SourceFiles filter(const SourceFiles& files, const std::function<bool(const Window&)>& test);

  /// What each file holds: itself if it is plain, what it unpacks to if it is compressed, or its members if it is a
  /// tar. Members are named as in their archive.
  SourceFiles contents(const SourceFiles& files);

  /// From now on the source is a folder with just these files, which lie inside one that it had.
  void become_folder_of(std::vector<SourceFile> members);

  /// All of a small file.
  std::string read(const SourceFile& file);

  /// Counts a file as part of the checkpoint, as `scan` does.
  void use(const SourceFile& file);
  [[nodiscard]] bool is_used(const SourceFile& file) const { return used_.contains(key_of(file)); }
  [[nodiscard]] SourceFiles used() const;
  /// All the files of the folders that have been listed.
  [[nodiscard]] SourceFiles known() const;
  /// Those of their files and folders that cannot be read.
  [[nodiscard]] std::vector<Unreadable> unreadable() const;
  [[nodiscard]] bool can_read(const std::string& path) const { return !unreadable_.contains(path); }

 private:
  struct Listing {
    SourceFiles files;
    std::vector<std::string> folders;
  };
  struct ListedEntry {
    FolderEntry entry;
    std::vector<int> viewers;
  };

  using FileKey = std::pair<FileId, std::string_view>;
  static FileKey key_of(const SourceFile& file) { return {file.id, file.path}; }

  void notice_distance(const std::string& path);
  std::vector<ListedEntry> entries_of_all_ranks(std::vector<FolderEntry> mine);
  const SourceFile* enter(const std::string& path, std::string name, const ListedEntry& listed);
  const Listing& listing(const std::string& root, const std::string& folder);
  /// Consecutive summaries, which one thread makes from one file.
  struct Batch {
    const SourceFile* file;
    size_t begin;
    size_t end;
  };
  std::vector<Batch> batches_of(std::span<const SourceRange> ranges);
  void spread(const std::vector<Batch>& batches, std::span<const SourceRange> ranges,
              const std::function<void(size_t, const Window&)>& summarize,
              const std::function<void(size_t, WireOut&)>& send, const std::function<void(size_t, WireIn&)>& receive);

  template <class Summarize>
  auto summaries_of(const std::vector<Batch>& batches, std::span<const SourceRange> ranges,
                    const Summarize& summarize) {
    using Summary = std::invoke_result_t<Summarize, size_t, const Window&>;
    // Threads cannot share a vector of bools.
    std::vector<std::conditional_t<std::is_same_v<Summary, bool>, char, Summary>> summaries(
        batches.empty() ? 0 : batches.back().end);
    spread(
        batches, ranges, [&](size_t i, const Window& window) { summaries[i] = summarize(i, window); },
        [&](size_t i, WireOut& out) { to_wire(out, summaries[i]); },
        [&](size_t i, WireIn& in) { from_wire(in, summaries[i]); });
    return summaries;
  }

  Inputs& inputs_;
  Storage& storage_;
  std::string label_;
  std::vector<std::string> roots_;
  std::vector<std::string> runs_;
  SourceFiles named_;
  std::string folder_of_named_;
  bool has_hidden_neighbours_ = false;
  std::map<std::pair<std::string, int64_t>, SourceFile> known_;
  std::map<std::string, Listing> listings_;
  std::map<std::string, std::unordered_map<std::string, const SourceFile*>> by_name_;  ///< For each folder.
  std::map<std::string, int> modes_;
  std::set<std::string> hidden_;
  std::map<std::string, Unreadable> unreadable_;  ///< By path.
  std::map<const SourceFile*, std::string> heads_;
  std::deque<SourceFile> insides_;
  std::map<const SourceFile*, SourceFiles> contents_;
  bool is_archive_ = false;
  std::map<FileKey, const SourceFile*> used_;
  std::string manifest_folder_;
  bool manifest_sought_ = false;
  std::optional<Manifest> manifest_;
};

[[nodiscard]] std::vector<std::string> names_of(const SourceFiles& files);

}  // namespace reshard
