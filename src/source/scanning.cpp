#include <algorithm>
#include <mutex>

#include "base/parallel.hpp"
#include "source/source.hpp"

namespace reshard {
namespace {

/// Enough for the pickle of a tensor with the headers around it, and for a zip directory with the members before it.
constexpr int64_t head_bytes = 1280;
constexpr int64_t tail_bytes = 1024;
/// A thread makes the requests of a batch in turn, so on far storage a batch should need few.
constexpr size_t most_in_batch = 256;
constexpr int64_t most_batch_bytes = 2 * mib;
constexpr int most_leaps_in_batch = 3;

/// The heads and tails of some ranges, read in as few calls as is worth it.
class RangeEnds {
 public:
  RangeEnds(const Window& file, std::span<const SourceRange> ranges, int64_t gap_bytes) {
    constexpr int64_t most_alignment = 64;
    std::vector<Range> wanted;
    for (const SourceRange& one : ranges) {
      const Range all = one.range.within({0, file.length});
      for (const Range end :
           {all.within({all.begin, all.begin + head_bytes}), all.within({all.end - tail_bytes, all.end})}) {
        const bool is_near = !wanted.empty() && end.begin >= wanted.back().begin &&
                             end.begin - wanted.back().end <= gap_bytes + most_alignment;
        if (is_near) wanted.back().end = std::max(wanted.back().end, end.end);
        if (!is_near && !end.empty()) wanted.push_back(end);
      }
    }
    for (const Range range : wanted)
      fetched.push_back({file.base + range.begin, bytes_.emplace_back(file.read(range.begin, range.size(), "a part"))});
  }

  std::vector<Fetched> fetched;

 private:
  std::deque<std::string> bytes_;
};

/// Bad input in one of the summaries.
struct Refusal {
  size_t index = SIZE_MAX;
  ErrorKind kind = ErrorKind::input;
  std::string path;
  std::string problem;
  auto fields() { return std::tie(index, kind, path, problem); }
};

}  // namespace

std::vector<Source::Batch> Source::batches_of(std::span<const SourceRange> ranges) {
  std::vector<Batch> batches;
  int64_t bytes = 0;
  int leaps = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (batches.empty() || batches.back().file != ranges[i].file || i - batches.back().begin == most_in_batch ||
        bytes >= most_batch_bytes || leaps == most_leaps_in_batch) {
      use(*ranges[i].file);
      batches.push_back({ranges[i].file, i});
      bytes = leaps = 0;
    }
    const Range range = ranges[i].range.within({0, ranges[i].file->size});
    const int64_t step = i == batches.back().begin ? range.size() : range.end - ranges[i - 1].range.end;
    const bool is_leap = step < 0 || step > far_request_bytes;
    batches.back().end = i + 1;
    bytes += is_leap ? 0 : step;
    leaps += is_leap ? 1 : 0;
  }
  return batches;
}

/// The summaries before a refusal are all made, so that the same one is reported on any number of ranks and threads.
void Source::spread(const std::vector<Batch>& batches, std::span<const SourceRange> ranges,
                    const std::function<void(size_t, const Window&)>& summarize,
                    const std::function<void(size_t, WireOut&)>& send,
                    const std::function<void(size_t, WireIn&)>& receive) {
  if (batches.empty()) return;
  Group& group = inputs_.group;
  std::vector<std::vector<const Batch*>> by_owner(group.size());
  for (const Batch& batch : batches) by_owner[inputs_.access.owner(batch.file->id)].push_back(&batch);
  const std::vector<const Batch*>& mine = by_owner[group.rank()];
  const int64_t gap_bytes = inputs_.is_far ? far_request_bytes : 0;

  std::mutex mutex;
  Refusal first;
  const auto for_each_in = [&](const Batch& batch, const std::function<void(size_t)>& work) {
    size_t i = batch.begin;
    try {
      blame(batch.file->path, [&] {
        for (; i < batch.end; ++i) work(i);
      });
    } catch (const Error& error) {
      if (!is_bad_input(error)) throw;
      if (const std::lock_guard lock(mutex); i < first.index) first = {i, error.kind(), error.path(), error.problem()};
    }
  };
  const auto summarize_batch = [&](size_t k, int /*thread*/) {
    inputs_.check_for_stop();
    const Batch& batch = *mine[k];
    if (const std::lock_guard lock(mutex); batch.begin > first.index) return;
    Window window{&inputs_.files, batch.file->id, batch.file->base, batch.file->size};
    std::optional<RangeEnds> ends;
    for_each_in(batch, [&](size_t i) {
      if (!ranges.empty() && !ends)
        window.fetched = ends.emplace(window, ranges.subspan(i, batch.end - i), gap_bytes).fetched;
      summarize(i, window);
    });
  };
  parallel_for(mine.size(), inputs_.threads, summarize_batch, inputs_.check_for_stop);

  WireOut out;
  for (const Batch* batch : mine) {
    if (group.size() > 1 && first.index == SIZE_MAX) for_each_in(*batch, [&](size_t i) { send(i, out); });
  }
  std::vector<std::string> messages = group.all_gather(pack(first) + std::exchange(out.bytes, {}));
  std::vector<WireIn> ins;
  for (const std::string& message : messages) {
    Refusal refusal;
    from_wire(ins.emplace_back(WireIn{message}), refusal);
    if (refusal.index < first.index) first = refusal;
  }
  if (first.index != SIZE_MAX) throw Error(first.kind, first.path, first.problem);
  for (int rank = 0; rank < group.size(); ++rank) {
    for (const Batch* batch : rank == group.rank() ? std::vector<const Batch*>() : by_owner[rank]) {
      for (size_t i = batch->begin; i < batch->end; ++i) receive(i, ins[rank]);
    }
    std::string().swap(messages[rank]);
  }
}

}  // namespace reshard
