#include "pipeline/staged_write.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "pipeline/beginning.hpp"
#include "pipeline/file_crcs.hpp"
#include "run/paced_files.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

/// A kill loses at most two entries' worth, and each entry costs a sync.
constexpr int64_t entries_per_rank = 32;
constexpr int64_t largest_entry_bytes = 2 * gib;

class StagedWrite {
 public:
  StagedWrite(const Site& site, const WriteOrder& order, Manifest& manifest, Outcome& outcome)
      : site_(site),
        order_(order),
        manifest_(manifest),
        outcome_(outcome),
        is_bucket_(!site.storage.traits(site.destination.path).can_amend),
        is_durable_(is_bucket_ || site.destination.durability == Durability::synced),
        partition_(site.partition(order.chosen)) {}

  void run() {
    lock();
    look_again();  // Another run may have finished since the first look.
    start_ = begin_or_resume(site_, order_.chosen, staging_.get(), outcome_.notes);
    // What a different run has left whole is in the way after all.
    if (is_bucket_ && site_.anywhere(start_->follows_another)) look_again();
    if (site_.is_leader()) outcome_.bytes_resumed = start_->earlier.done_bytes();
    open_files();
    const std::vector<Progress> results = move_data_while_locked();
    make_durable(results[site_.group.rank()]);
    site_.group.barrier();
    site_.workspace.laps.end("sync");
    record_crcs(results);

    is_written_ = true;
    look_again();  // Files may have appeared in the meantime.
    const Publication publication = publication_of(results);
    if (site_.destination.before_publishing) site_.destination.before_publishing();
    site_.group.barrier();
    finish_files(publication);
    if (site_.destination.reads_back) read_back();
    note_clearance(site_, clearance_, "removed", outcome_.notes);
    if (!staging_) return;
    for (const std::string& name : clearance_.in_place) site_.storage.remove(join_path(start_->folder, name));
    staging_->publish(publication);
  }

  /// Collective, once no rank is writing any more. Returns what became of the files, as the end of a message.
  std::string settle_after(const Error& error) {
    // What has come into the way during the run can be moved, or replaced with --overwrite.
    const bool was_stopped =
        error.kind() == ErrorKind::stopped || (error.kind() == ErrorKind::usage && is_written_ && !is_bucket_);
    const bool may_go_on = (was_stopped || error.kind() == ErrorKind::system) && !is_spoilt_;
    if (journal_ && may_go_on && (is_durable_ || was_stopped)) attempt([&] { journal_->commit(); });
    const bool has_progress = site_.anywhere((journal_ && journal_->has_entries()) || outcome_.bytes_resumed != 0);
    const bool has_begun = site_.anywhere(start_.has_value());
    const bool keeps = may_go_on && has_progress;
    files_.reset();
    site_.group.barrier();
    // A journal that was never looked at is not ours to discard, unless it is that of the failed beginning itself.
    const bool leaves = keeps || (!has_begun && !discards_beginning());
    const bool is_left = staging_ && (leaves || !attempt([&] { staging_->discard(); }));
    if (is_left) staging_->keep();
    const bool any_is_left = site_.anywhere(is_left);

    const std::string clean = fmt::format("'reshard clean {}'", site_.destination.path);
    if (keeps) {
      return fmt::format("; the {} are kept, so the same command resumes, and {} discards them",
                         is_bucket_ ? "uploads" : "finished blocks", clean);
    }
    if (!is_bucket_ || !has_begun) return "";
    return any_is_left ? fmt::format("; the uploads could not be aborted, which {} will do", clean)
                       : "; the uploads were aborted";
  }

 private:
  void lock() {
    const Destination& destination = site_.destination;
    if (!site_.is_leader() || std::ranges::find(order_.chosen, true) == order_.chosen.end()) return;
    staging_ = is_bucket_ ? stage_in_bucket(site_.storage, destination.path, site_.workspace.inputs.threads)
                          : stage_on_disk(site_.storage, destination.path, destination.durability);
    staging_->check_abilities(std::ranges::any_of(site_.conversion.layout.pointers, &Pointer::is_link));
  }

  /// Collective. Throws if the destination may no longer be written.
  void look_again() {
    const auto listing = site_.list_once();
    const Occupancy now = site_.look();
    if (staging_ && !order_.was_finished && !now.finished_crcs.empty())
      throw Error(ErrorKind::busy, site_.destination.path, "another run has just written the same output here");
    manifest_file_ = now.manifest_file;
    clearance_ = site_.clearance(now, order_.chosen);
    check_may_replace(site_.storage, site_.destination, clearance_);
  }

  /// A run that has been taken for dead must not go on writing into files that another has resumed.
  std::vector<Progress> move_data_while_locked() {
    std::function<void()>& check = site_.workspace.inputs.check_for_stop;
    const std::function<void()> plain = check;
    const auto restore = [&](std::function<void()>* changed) { *changed = plain; };
    const std::unique_ptr<std::function<void()>, decltype(restore)> restorer(&check, restore);
    check = [&] {
      plain();
      if (staging_) staging_->check_not_lost();
    };
    return move_data(site_, {site_.conversion.layout, partition_, *files_, &*journal_, &start_->earlier}, outcome_,
                     std::min(held_bytes_, site_.workspace.bytes_to_hold()));
  }

  [[nodiscard]] bool discards_beginning() const {
    bool is_empty = false;
    if (staging_) attempt([&] { is_empty = site_.storage.list(staging_->journal_folder()).size() <= 1; });
    return is_empty;
  }

  void open_files() {
    const Destination& destination = site_.destination;
    std::vector<std::string> paths;
    for (const Manifest::File& file : manifest_.files) paths.push_back(join_path(start_->folder, file.name));
    if (is_bucket_) {
      std::vector<Upload> uploads(paths.size());
      for (size_t i = 0; i < start_->numbers.size(); ++i) {
        const JournalHead::File& file = start_->head.files[i];
        uploads[start_->numbers[i]] = {paths[start_->numbers[i]], file.upload};
        if (file.upload.empty()) held_bytes_ += file.size;
      }
      small_objects_.emplace(site_.storage, start_->head.mark, site_.workspace.inputs.threads);
      files_ = files_in_bucket(site_.storage, std::move(uploads), site_.conversion.file_sizes(), *small_objects_);
    } else if (site_.is_sequential) {
      files_ = sequential_files(site_.storage, std::move(paths));
    } else {
      files_ = files_on_disk(site_.storage, std::move(paths), destination.durability, site_.workspace.inputs.threads);
    }

    const int64_t my_bytes = Blocks(partition_, partition_.shares_of_rank(site_.group.rank())).bytes();
    if (destination.bytes_per_second) {
      int64_t all_bytes = my_bytes;
      site_.group.sum({&all_bytes, 1});
      const double share = static_cast<double>(my_bytes) / static_cast<double>(std::max<int64_t>(all_bytes, 1));
      files_ = paced(std::move(files_), share * static_cast<double>(*destination.bytes_per_second),
                     site_.workspace.inputs.check_for_stop);
    }
    const int64_t entry_bytes = std::clamp(my_bytes / entries_per_rank, disk_block_bytes, largest_entry_bytes);
    journal_.emplace(site_.storage, start_->journal_folder, start_->head, *files_,
                     is_durable_ ? std::optional(entry_bytes) : std::nullopt);
  }

  /// Completing the uploads takes long, and cannot be begun again without the receipts.
  void make_durable(const Progress& mine) {
    if (is_bucket_) return journal_->commit();
    std::vector<size_t> files;
    for (const FileProgress& file : mine.files) files.push_back(file.file);
    if (is_durable_) journal_->make_durable(files);
  }

  void record_crcs(const std::vector<Progress>& results) {
    std::map<size_t, uint32_t> known;
    for (int site = 0; site < site_.sites.count(); ++site) {
      Progress sum;
      for (const int rank : site_.sites.ranks_at(site)) sum.add(results[rank]);
      for (const FileProgress& file : sum.files) {
        manifest_.files[file.file].crc = file.crc_share;
        if (known.emplace(file.file, file.crc_share).first->second == file.crc_share) continue;
        throw file_error(site_.conversion.label(), "gave two nodes different bytes for '{}'; check its storage",
                         manifest_.files[file.file].name);
      }
    }
  }

  [[nodiscard]] Publication publication_of(const std::vector<Progress>& results) const {
    Publication publication{.replaced = clearance_.in_the_way};
    if (!staging_) return publication;
    std::set<std::string> written;
    for (const JournalHead::File& file : start_->head.files) {
      for (std::string name = file.name; written.insert(name).second;) name = parent_of(name);
    }
    std::ranges::copy_if(site_.conversion.modes, std::back_inserter(publication.modes),
                         [&](const auto& entry) { return written.contains(entry.first); });
    Progress sum;
    for (const int rank : site_.ranks()) sum.add(results[rank]);
    for (const size_t file : start_->numbers) {
      const OutputFile& output = site_.conversion.layout.files[file];
      if (output.is_marker) publication.markers.push_back(output.name);
      std::map<int64_t, std::string> by_part;
      for (const Receipt& receipt : sum.of(file).receipts) by_part[receipt.part] = receipt.text;
      const FileToWrite& planned = partition_.files()[file];
      ensure(!is_bucket_ || std::ssize(by_part) == divide_up(planned.size, planned.block_bytes),
             "a receipt for each part");
      auto& receipts = publication.receipts.emplace_back();
      for (auto& entry : by_part) receipts.push_back(std::move(entry.second));
    }
    if (!site_.conversion.is_copy()) publication.last.emplace_back(manifest_file_, to_json(to_value(manifest_)) + "\n");
    publication.pointers = site_.pointers_here(site_.conversion.layout.pointers);
    return publication;
  }

  /// Collective. In a bucket, no rank shows a marker before all ranks have shown their other files.
  void finish_files(const Publication& publication) {
    if (staging_) staging_->finish_files(start_->head, publication, outcome_.notes);
    site_.group.barrier();
    if (!small_objects_) return;
    std::set<std::string> markers;
    for (const OutputFile& file : site_.conversion.layout.files) {
      if (file.is_marker) markers.insert(join_path(start_->folder, file.name));
    }
    small_objects_->write_all_but(markers);
    site_.group.barrier();
    if (staging_) staging_->finish_markers(start_->head, publication);
    site_.group.barrier();
    small_objects_->write_all_but({});
    site_.group.barrier();
  }

  void read_back() {
    site_.workspace.laps.end("publish");
    const std::vector<uint32_t> found = crcs_as_stored(site_, order_.chosen, start_->folder);
    site_.workspace.laps.end("read_back");
    const auto is_wrong = [&](size_t file) { return found[file] != manifest_.files[file].crc; };
    const auto wrong = std::ranges::find_if(start_->numbers, is_wrong);
    is_spoilt_ = site_.anywhere(wrong != start_->numbers.end());
    if (wrong != start_->numbers.end()) {
      const Manifest::File& file = manifest_.files[*wrong];
      throw Error(ErrorKind::system, join_path(site_.destination.path, file.name),
                  fmt::format("was written with the CRC-32 {:08x}, but reads back with {:08x}; check the storage",
                              file.crc, found[*wrong]));
    }
    site_.group.barrier();
  }

  const Site& site_;
  const WriteOrder& order_;
  Manifest& manifest_;
  Outcome& outcome_;
  bool is_bucket_;
  bool is_durable_;
  bool is_written_ = false;
  bool is_spoilt_ = false;
  std::string manifest_file_;
  Clearance clearance_;
  Partition partition_;
  std::unique_ptr<Staging> staging_;
  std::optional<Beginning> start_;
  std::optional<SmallObjects> small_objects_;
  int64_t held_bytes_ = 0;
  std::unique_ptr<OutputFiles> files_;
  std::optional<Journal> journal_;
};

}  // namespace

void write_and_publish(const Site& site, const WriteOrder& order, Manifest& manifest, Outcome& outcome) {
  std::optional<Error> failure;
  {
    StagedWrite write(site, order, manifest, outcome);
    try {
      together(site.group, [&] { write.run(); });
    } catch (const SharedError& error) {
      failure.emplace(error.kind(), error.path(), error.problem() + write.settle_after(error));
    }
  }
  site.group.barrier();  // No rank goes on before the staging folders are gone.
  if (failure) throw SharedError(*failure);
}

}  // namespace reshard
