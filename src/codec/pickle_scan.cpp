#include "codec/pickle_scan.hpp"

#include <algorithm>
#include <mutex>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/pickle_opcodes.hpp"

namespace reshard {
namespace {

constexpr size_t endless = SIZE_MAX;

template <class Count>
size_t counted_length(std::string_view rest) {
  if (rest.size() < 1 + sizeof(Count)) return endless;
  const auto count = load<Count>(rest.data() + 1);
  return count > rest.size() ? endless : 1 + sizeof(Count) + count;
}

size_t length_of_lines(std::string_view rest, int lines) {
  size_t end = 0;
  while (lines-- > 0 && end != endless) end = rest.find('\n', end + 1);
  return end == endless ? endless : end + 1;
}

size_t length_of_opcode(std::string_view rest) {
  using enum Op;
  // clang-format off
  switch (static_cast<Op>(rest.front())) {
    case proto: case binint1: case binget: case binput: return 2;
    case binint2: return 3;
    case binint: case long_binget: case long_binput: return 5;
    case frame: case binfloat: return 9;
    case long1: case short_binstring: case short_binunicode: case short_binbytes: return counted_length<uint8_t>(rest);
    case long4: case binstring: case binunicode: case binbytes: return counted_length<uint32_t>(rest);
    case binunicode8: case binbytes8: case bytearray8: return counted_length<uint64_t>(rest);
    case text_float: case text_int: case text_long: case string: case unicode: case get: case put: case persid:
      return length_of_lines(rest, 1);
    case global: case inst: return length_of_lines(rest, 2);
    default: return 1;
  }
  // clang-format on
}

/// Calls `visitor(op, bytes)` on each whole opcode, until it returns false. Returns how far it got.
template <class Visitor>
size_t for_each_opcode(std::string_view bytes, const Visitor& visitor) {
  size_t at = 0;
  while (at < bytes.size()) {
    const size_t length = length_of_opcode(bytes.substr(at));
    if (length > bytes.size() - at) break;
    const std::string_view opcode(bytes.data() + at, length);
    at += length;
    if (!visitor(static_cast<Op>(opcode.front()), opcode)) break;
  }
  return at;
}

size_t binary_index(std::string_view opcode) {
  return opcode.size() == 2 ? load<uint8_t>(opcode.data() + 1) : load<uint32_t>(opcode.data() + 1);
}

std::optional<Batch> step_through_batch(std::string_view rest, size_t first_memo) {
  Batch batch;
  int open_marks = 1;
  Op last = Op::stop;
  batch.length = for_each_opcode(rest, [&](Op op, std::string_view opcode) {
    using enum Op;
    last = op;
    // clang-format off
    switch (op) {
      case mark: ++open_marks; return true;
      case tuple: case list: case dict: case appends: case setitems: case additems: case frozenset: case pop_mark:
      case inst: case obj: return --open_marks > 0;
      case memoize: ++batch.memo_entries; return true;
      case binput: case long_binput: return binary_index(opcode) == first_memo + batch.memo_entries++;
      case put: case pop: case stop: case persid: case binpersid: return false;
      default: return true;
    }
    // clang-format on
  });
  return open_marks == 0 && last == Op::appends ? std::optional(batch) : std::nullopt;
}

}  // namespace

std::vector<size_t> recalled_memo_indices(std::string_view pickle) {
  std::vector<bool> recalled(pickle.size());  // No honest index is larger.
  for_each_opcode(pickle, [&](Op op, std::string_view opcode) {
    size_t index = endless;
    if (op == Op::binget || op == Op::long_binget) index = binary_index(opcode);
    if (op == Op::get) index = parse_count(trimmed(opcode.substr(1))).value_or(-1);
    if (index < recalled.size()) recalled[index] = true;
    return op != Op::stop;
  });
  std::vector<size_t> indices;
  for (size_t index = 0; index < recalled.size(); ++index) {
    if (recalled[index]) indices.push_back(index);
  }
  return indices;
}

std::optional<Batch> BatchMeter::measure(std::string_view rest, size_t first_memo) {
  constexpr size_t most_known_bytes = 128 * mib;
  std::shared_lock reading(mutex_);
  for (auto [known, end] = by_first_memo_.equal_range(first_memo); known != end; ++known) {
    const auto& [bytes, memo_entries] = known->second;
    if (rest.starts_with(bytes)) return Batch{bytes.size(), memo_entries};
  }
  reading.unlock();

  const std::optional<Batch> batch = step_through_batch(rest, first_memo);
  if (!batch) return std::nullopt;
  const std::unique_lock writing(mutex_);
  if (known_bytes_ += batch->length; known_bytes_ > most_known_bytes) {
    by_first_memo_.clear();
    known_bytes_ = batch->length;
  }
  by_first_memo_.emplace(first_memo, Known{std::string(rest.substr(0, batch->length)), batch->memo_entries});
  return batch;
}

std::optional<std::string_view> simple_definition(std::string_view batch, size_t entry) {
  std::string_view previous;
  for_each_opcode(batch, [&](Op op, std::string_view opcode) {
    if (op == Op::memoize || op == Op::binput || op == Op::long_binput) return entry-- != 0;
    previous = opcode;
    return true;
  });
  const auto op = previous.empty() ? Op::stop : static_cast<Op>(previous.front());
  return op == Op::global || op == Op::binunicode || op == Op::short_binunicode ? std::optional(previous)
                                                                                : std::nullopt;
}

}  // namespace reshard
