#include "codec/pickle_limits.hpp"

#include <algorithm>

#include "model/value_walk.hpp"

namespace reshard {
namespace {

constexpr int64_t spare_values = 1 << 20;
constexpr int64_t values_per_byte = 64;

bool is_collection(const Value& value) { return value.is_sequence() || value.is_dict(); }

int64_t width_of(const Value& value) {
  if (value.is_sequence()) return std::ssize(value.items());
  if (value.is_dict()) return std::ssize(value.entries());
  return value.is_text() ? std::ssize(value.as_text()) : std::ssize(value.module()) + std::ssize(value.name());
}

bool holds_collections(const Value& value) {
  if (value.is_sequence()) return std::ranges::any_of(value.items(), is_collection);
  return std::ranges::any_of(value.entries(), is_collection, &Value::Entry::second);
}

void check_parts_of_key(const Value& key, int& parts_left) {
  if (--parts_left < 0 || key.is_dict() || key.kind() == Value::Kind::list)
    throw input_error("the pickle has a dict key that is or holds a list, a dict or over 256 values");
  if (!key.is_sequence()) return;
  for (const Value& item : key.items()) check_parts_of_key(item, parts_left);
}

}  // namespace

void PickleLimits::refuse_stack() {
  throw input_error("the pickle keeps more than {} values on its stack, which is the limit", most_on_stack);
}

void PickleLimits::check_key(const Value& key) {
  int parts_left = 256;
  check_parts_of_key(key, parts_left);
}

void PickleLimits::count_copy(const Value& value) {
  copied_ += width_of(value);
  if (copied_ > spare_values + values_per_byte * bytes_)
    throw input_error("the pickle of {} bytes repeats its own values too often; the limit is {} values for each byte",
                      bytes_, values_per_byte);
}

void PickleLimits::count_reuse(const Value& value) {
  if (is_collection(value)) reused_.push_back(value);
}

void PickleLimits::check_expansion(const Value& root) const {
  // Most pickles reuse only a few flat tuples, and are spared the walk.
  int64_t width = 0;
  const auto may_be_large = [&](const Value& value) {
    return (width += width_of(value)) > spare_values || holds_collections(value);
  };
  if (std::ranges::none_of(reused_, may_be_large)) return;
  const int64_t most = 16 * spare_values + values_per_byte * bytes_;
  if (expanded_count(root, most) == most)
    throw input_error("the pickle of {} bytes stands for more than {} values, which is the limit", bytes_, most);
}

}  // namespace reshard
