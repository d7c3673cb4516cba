#include "codec/pickle_memo.hpp"

#include <algorithm>

#include "codec/pickle.hpp"
#include "codec/pickle_scan.hpp"

namespace reshard {

const PickleMemo::Gap* PickleMemo::last_gap_up_to(size_t index) const {
  const auto after = std::ranges::upper_bound(gaps_, index, {}, &Gap::first);
  return after == gaps_.begin() ? nullptr : &*std::prev(after);
}

std::optional<size_t> PickleMemo::slot_of(size_t index) const {
  if (only_) {
    const auto found = std::ranges::lower_bound(*only_, index);
    return found == only_->end() || *found != index ? std::nullopt : std::optional<size_t>(found - only_->begin());
  }
  const Gap* gap = last_gap_up_to(index);
  if (gap != nullptr && index < gap->end) throw SkippedTooMuch{};
  return gap == nullptr ? index : index - gap->all_skipped;
}

void PickleMemo::put(size_t index, const Value& value) {
  size_ = std::max(size_, index + 1);
  const std::optional<size_t> slot = slot_of(index);
  if (!slot) return;
  if (*slot >= slots_.size()) slots_.resize(*slot + 1);
  slots_[*slot] = value;
}

const Value* PickleMemo::get(size_t index) {
  if (const Gap* gap = last_gap_up_to(index); gap != nullptr && index < gap->end) {
    const auto [entry, is_new] = recovered_.try_emplace(index);
    if (!is_new) return &entry->second;
    const auto opcode = simple_definition(gap->batch, index - gap->first);
    if (!opcode) throw SkippedTooMuch{};
    entry->second = unpickle(std::string(*opcode) + ".");
    return &entry->second;
  }
  const std::optional<size_t> slot = slot_of(index);
  return slot && *slot < slots_.size() ? &slots_[*slot] : nullptr;
}

void PickleMemo::skip(std::string_view batch, size_t entries) {
  if (entries == 0) return;
  gaps_.push_back({size_, size_ + entries, (gaps_.empty() ? 0 : gaps_.back().all_skipped) + entries, batch});
  size_ += entries;
}

}  // namespace reshard
