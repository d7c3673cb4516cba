#include "run/slice_reader.hpp"

#include <algorithm>
#include <map>

#include "base/checksums.hpp"
#include "kernels/plane.hpp"
#include "plan/column_cuts.hpp"
#include "run/worker.hpp"

namespace reshard {
namespace {

using SliceLoops = std::span<const Slice::Loop>;

/// The bytes from the first that the loops touch to the last, if no gap between them is worth a separate call.
std::optional<int64_t> dense_span(SliceLoops loops, int64_t run_bytes, int64_t gap_bytes) {
  int64_t span = run_bytes;
  for (size_t i = loops.size(); i-- > 0;) {
    if (loops[i].stride_bytes - span > gap_bytes) return std::nullopt;
    span += (loops[i].count - 1) * loops[i].stride_bytes;
  }
  return span;
}

void pack_runs(const char* from, SliceLoops loops, int64_t run_bytes, char*& into) {
  if (loops.empty()) {
    into = std::copy_n(from, run_bytes, into);
  } else if (loops.size() == 1) {
    copy_plane(from, into, run_bytes, {loops[0].count, loops[0].stride_bytes, run_bytes}, {1, 0, 0});
    into += loops[0].count * run_bytes;
  } else {
    for (int64_t i = 0; i < loops[0].count; ++i)
      pack_runs(from + i * loops[0].stride_bytes, loops.subspan(1), run_bytes, into);
  }
}

/// Packs those bytes of the runs from `offset` on that lie in `held`, which `bytes` has.
void pack_within(Range held, const char* bytes, int64_t offset, const Slice& runs, char* into) {
  const Range touched = Range{offset, offset + runs.span_bytes()}.within(held);
  if (touched.empty()) return;
  if (runs.loops.empty()) {
    std::copy_n(bytes + (touched.begin - held.begin), touched.size(), into + (touched.begin - offset));
    return;
  }
  const auto [count, stride] = runs.loops.front();
  const Slice inner{runs.record, 0, runs.run_bytes, {runs.loops.begin() + 1, runs.loops.end()}};
  const int64_t span = inner.span_bytes();
  const int64_t step = std::max<int64_t>(stride, 1);
  const int64_t first = stride == 0 ? 0 : std::max<int64_t>(touched.begin - offset - span + step, 0) / step;
  for (int64_t row = first; row < count && offset + row * stride < held.end;) {
    const int64_t begin = offset + row * stride;
    char* target = into + row * inner.packed_bytes();
    if (begin < held.begin || begin + span > held.end) {
      pack_within(held, bytes, begin, inner, target);
      ++row;
      continue;
    }
    auto whole = runs.loops;
    whole[0].count = std::min(count - row, (held.end - begin - span) / step + 1);
    pack_runs(bytes + (begin - held.begin), {whole.data(), whole.size()}, runs.run_bytes, target);
    row += whole[0].count;
  }
}

}  // namespace

SliceReader::SliceReader(InputFiles& files, const Catalog& catalog, const ReadGrain& grain, SharedRows* shared_rows)
    : files_(files),
      catalog_(catalog),
      grain_(grain),
      shared_rows_(shared_rows),
      bands_(grain.ahead_bytes),
      cursors_(catalog) {}

SliceReader::~SliceReader() = default;

void SliceReader::read(std::span<SliceRead> reads) {
  std::vector<SliceRead*> runs;
  std::vector<SliceRead*> columns;
  std::map<RecordId, int64_t> shared_row_bytes;
  for (SliceRead& request : reads) {
    const Slice& slice = request.slice;
    const SliceLoops loops(slice.loops.data(), slice.loops.size());
    char* into = request.into;
    if (const auto memory = catalog_.bytes_of(slice.record)) {
      pack_runs(memory->data() + slice.offset_bytes, loops, slice.run_bytes, into);
    } else if (loops.empty()) {
      runs.push_back(&request);
    } else {
      if (catalog_.records[slice.record].crc != 0) reading_log_.add({slice.record});
      if (shares_rows(request)) {
        read_shared(request, shared_row_bytes[slice.record] = loops.front().stride_bytes);
      } else if (loops.size() == 1) {
        columns.push_back(&request);
      } else {
        read_strided(slice.record, slice.offset_bytes, loops, slice.run_bytes, into);
      }
    }
  }
  // A block begins and ends with a part of a row.
  std::erase_if(runs, [&](const SliceRead* run) {
    const auto rows = shared_row_bytes.find(run->slice.record);
    if (rows == shared_row_bytes.end() || run->slice.run_bytes >= rows->second) return false;
    read_shared(*run, 0);
    return true;
  });
  read_runs(std::move(runs));
  read_columns(std::move(columns));
}

bool SliceReader::shares_rows(const SliceRead& request) const {
  return shared_rows_ != nullptr && !request.is_transposed && request.slice.run_bytes < longest_shared_run_bytes &&
         request.slice.span_bytes() <= shared_rows_->band_bytes() * 5 / 4;
}

/// It reads a row further on each side, which the files that take other columns would otherwise ask for bit by bit.
void SliceReader::read_shared(const SliceRead& request, int64_t row_bytes) {
  const Slice& slice = request.slice;
  const Range rows{slice.offset_bytes - row_bytes, slice.offset_bytes + slice.span_bytes() + row_bytes};
  shared_rows_->visit(
      slice.record, rows.within({0, catalog_.records[slice.record].length}),
      [&](Range range, char* into) { read_range(slice.record, range, into, 0); },
      [&](Range held, const char* bytes) { pack_within(held, bytes, slice.offset_bytes, slice, request.into); });
}

bool SliceReader::serve_from_band(const SliceRead& request) const {
  const std::optional<Bands::Found> found = bands_.find(request.slice);
  char* into = request.into;
  if (found) pack_runs(found->first, {&found->rows, 1}, request.slice.run_bytes, into);
  return found.has_value();
}

void SliceReader::read_columns(std::vector<SliceRead*> reads) {
  const auto read_plainly = [&](const Slice& slice, char* into) {
    read_strided(slice.record, slice.offset_bytes, {slice.loops.data(), slice.loops.size()}, slice.run_bytes, into);
  };
  // The end of one matrix is served before the next takes its place. But if the bands were renewed for the last block
  // already, two sets of them are driving each other out, and all are renewed together.
  if (!std::exchange(has_renewed_bands_, false))
    std::erase_if(reads, [&](const SliceRead* request) { return serve_from_band(*request); });
  std::map<RecordId, int64_t> missing;
  int64_t total_bytes = 0;
  for (const SliceRead* request : reads) {
    const Slice& slice = request->slice;
    if (!request->is_transposed) continue;
    total_bytes += slice.packed_bytes();
    if (!bands_.find(slice))
      missing[slice.record] += Bands::rows_of(slice, catalog_.records[slice.record].length).size();
  }
  int64_t missing_bytes = 0;
  for (const auto& [record, bytes] : missing) missing_bytes += std::min(bytes, catalog_.records[record].length);
  has_renewed_bands_ = bands_.make_room(missing_bytes);

  // The largest go first, since their bands also hold the odd columns at a block's ends.
  std::ranges::sort(reads, std::greater(), [](const SliceRead* request) { return request->slice.packed_bytes(); });
  for (const SliceRead* request : reads) {
    const Slice& slice = request->slice;
    if (serve_from_band(*request)) continue;
    const double share =
        static_cast<double>(slice.packed_bytes()) / static_cast<double>(std::max<int64_t>(total_bytes, 1));
    if (const auto band =
            request->is_transposed ? bands_.add(slice, catalog_.records[slice.record].length, share) : std::nullopt)
      read_plainly(band->slice, band->into);
    if (!serve_from_band(*request)) read_plainly(slice, request->into);
  }
}

/// Runs that lie close together in a file share one vectored read.
void SliceReader::read_runs(std::vector<SliceRead*> runs) {
  const auto position = [&](const SliceRead* run) {
    const Record& record = catalog_.records[run->slice.record];
    return std::pair(record.file, record.base + run->slice.offset_bytes);
  };
  std::ranges::sort(runs, {}, position);
  char* skipped = window_.at_least(grain_.header_gap_bytes);
  std::vector<std::span<char>> buffers;
  for (size_t next = 0; next < runs.size(); buffers.clear()) {
    const auto [file, begin] = position(runs[next]);
    for (int64_t end = begin; next < runs.size(); ++next) {
      const auto [next_file, start] = position(runs[next]);
      if (next_file != file || start < end || start - end > grain_.header_gap_bytes) break;
      if (start > end) buffers.emplace_back(skipped, start - end);
      buffers.emplace_back(runs[next]->into, runs[next]->slice.run_bytes);
      end = start + runs[next]->slice.run_bytes;
    }
    read_file(file, begin, buffers);
  }
  for (SliceRead* run : runs) {
    const Slice& slice = run->slice;
    if (catalog_.records[slice.record].crc == 0 || run->is_for_another) continue;
    run->crc = crc32_of({run->into, static_cast<size_t>(slice.run_bytes)});
    reading_log_.add({slice.record, *run->crc, {slice.offset_bytes, slice.offset_bytes + slice.run_bytes}});
  }
}

void SliceReader::read_strided(RecordId record, int64_t offset, SliceLoops loops, int64_t run_bytes, char*& into) {
  if (loops.empty()) {
    read_range(record, {offset, offset + run_bytes}, into);
    into += run_bytes;
    return;
  }
  const Slice::Loop outer = loops.front();
  const std::optional<int64_t> row = dense_span(loops.subspan(1), run_bytes, grain_.stride_gap_bytes);
  if (!row || *row > grain_.window_bytes) {
    for (int64_t i = 0; i < outer.count; ++i) {
      read_strided(record, offset + i * outer.stride_bytes, loops.subspan(1), run_bytes, into);
    }
    return;
  }
  const bool rows_are_close = outer.stride_bytes - *row <= grain_.stride_gap_bytes;
  const int64_t batch =
      rows_are_close ? (grain_.window_bytes - *row) / std::max<int64_t>(outer.stride_bytes, 1) + 1 : 1;
  boost::container::small_vector<Slice::Loop, 4> rows(loops.begin(), loops.end());
  char* window = window_.at_least(grain_.window_bytes);
  for (int64_t first = 0; first < outer.count; first += batch) {
    rows[0].count = std::min(batch, outer.count - first);
    const int64_t begin = offset + first * outer.stride_bytes;
    read_range(record, {begin, begin + (rows[0].count - 1) * outer.stride_bytes + *row}, window);
    pack_runs(window, {rows.data(), rows.size()}, run_bytes, into);
  }
}

void SliceReader::read_file(FileId file, int64_t offset, std::span<const std::span<char>> buffers) {
  if (!is_made(file)) return files_.read(file, offset, buffers);
  const auto read_input = [&](RecordId input, int64_t at, std::span<char> into) {
    if (const auto memory = catalog_.bytes_of(input)) {
      memory->copy(into.data(), into.size(), at);
      return;
    }
    if (catalog_.records[input].crc != 0) reading_log_.add({input});
    read_range(input, {at, at + std::ssize(into)}, into.data());
  };
  const Maker::Read inputs{read_input, std::bind_front(&SliceReader::read_operand, this),
                           [this](int slot, int64_t size) { return rooms_.at(slot).at_least(size); },
                           grain_.operand_elements};
  for (const std::span<char> buffer : buffers)
    cursors_.make(file, std::exchange(offset, offset + std::ssize(buffer)), buffer, inputs);
}

void SliceReader::read_operand(const Region& region, Range elements, char* into) {
  if (!for_operands_) {
    ReadGrain grain = grain_;
    grain.ahead_bytes /= 4;
    for_operands_ = std::make_unique<Worker>(files_, catalog_, grain);
  }
  std::vector<Transfer> transfers;
  add_transfers(region, elements, 0, transfers);
  BlockChecksums unused;
  for_operands_->fill(transfers, into, unused);
  for (const Reading& reading : for_operands_->reader.reading_log().take()) reading_log_.add(reading);
}

void SliceReader::read_range(RecordId record, Range range, char* into, int64_t booked_from_bytes) {
  const Record& stored = catalog_.records[record];
  const std::span<char> bytes(into, static_cast<size_t>(range.size()));
  read_file(stored.file, stored.base + range.begin, {&bytes, 1});
  if (stored.crc != 0 && (range.size() >= booked_from_bytes || range.size() == stored.length)) {
    reading_log_.add({record, crc32_of({into, bytes.size()}), range});
  }
}

uint32_t SliceReader::crc_of(RecordId record, Range range) {
  const Record& stored = catalog_.records[record];
  char* window = window_.at_least(grain_.window_bytes);
  uint32_t crc = 0;
  for (int64_t at = range.begin; at < range.end; at += grain_.window_bytes) {
    const auto size = static_cast<size_t>(std::min(grain_.window_bytes, range.end - at));
    read_file(stored.file, stored.base + at, std::array{std::span(window, size)});
    crc = crc32_of({window, size}, crc);
  }
  return crc;
}

}  // namespace reshard
