#include "formats/shared/zero/recorded_splits.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "model/tensor.hpp"

namespace reshard::zero {
namespace {

/// A piece has its `shape`, and an offset and strides both in the whole tensor (`source`) and in the rank's (`dest`).
bool lies_at(const Value& place, const Dims& shape, size_t axis, int64_t start) {
  const Dims strides = dense_strides(shape);
  return place.item(0) == checked_multiply(start, strides[axis]) && place.item(1).as_dims() == strides;
}

/// The pieces of rank 0 are the parts of a fused tensor. Their lengths, if each part goes to the ranks in turn.
std::optional<Dims> parts_along(const Value& map, size_t axis, int64_t ranks) {
  const Dims whole = map.at("logical_shape").as_dims();
  const size_t count = map.at("ranks").at(0).at("pieces").items().size();
  Dims parts;
  int64_t in_whole = 0;
  Dims in_shard(ranks, 0);
  for (size_t part = 0; part < count; ++part) {
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const Value& shard = map.at("ranks").at(rank);
      if (shard.at("pieces").items().size() != count) return std::nullopt;
      const Value& piece = shard.at("pieces").item(part);
      Dims shape = piece.at("shape").as_dims();
      const Dims own = shard.at("shard_shape").as_dims();
      if (shape.size() != whole.size() || own.size() != whole.size() || piece.has("scale")) return std::nullopt;
      const int64_t length = std::exchange(shape[axis], whole[axis]);
      if (rank == 0) parts.push_back(length);
      if (shape != whole || (count > 1 && length != parts.back()) ||
          !lies_at(piece.at("source"), whole, axis, in_whole) || !lies_at(piece.at("dest"), own, axis, in_shard[rank]))
        return std::nullopt;
      in_whole = checked_add(in_whole, length);
      in_shard[rank] = checked_add(in_shard[rank], length);
    }
  }
  return in_whole == whole[axis] ? std::optional(parts) : std::nullopt;
}

/// Without its `match`. None if no rule fits.
Value rule_for(const Value& map, int64_t ranks) {
  if (std::ssize(map.at("ranks").entries()) != ranks) return {};
  const auto is_whole = [&](const Value::Entry& shard) {
    const std::vector<Value>& pieces = shard.second.at("pieces").items();
    return pieces.size() == 1 && pieces.front().at("shape") == map.at("logical_shape") && !pieces.front().has("scale");
  };
  if (std::ranges::all_of(map.at("ranks").entries(), is_whole)) return Value::dict({{"split", "replicated"}});
  for (size_t axis = 0; axis < map.at("logical_shape").items().size(); ++axis) {
    const std::optional<Dims> parts = parts_along(map, axis, ranks);
    if (!parts) continue;
    Value rule = Value::dict({{"split", axis}});
    if (parts->size() > 1) rule.set("parts", Value::list_of(*parts));
    return rule;
  }
  return {};
}

}  // namespace

Value recorded_splits(const Value& info, int64_t ranks) {
  const Value map = info.get("affine_map");
  if (ranks == 1 || map.get("version") != 1) return {};
  Value rules = Value::list();
  for (const auto& [pattern, of_parameter] : map.at("params").entries()) {
    // It is a regular expression for one name.
    const std::string plain = replace_all(pattern.as_text(), "\\.", ".");
    Value rule = matches_glob("^+([A-Za-z0-9_.])$", plain) ? rule_for(of_parameter, ranks) : Value();
    if (rule.is_none()) continue;
    rule.set("match", plain.substr(1, plain.size() - 2));
    rules.push_back(rule);
  }
  return Value::dict({{"version", 1}, {"rules", rules}});
}

}  // namespace reshard::zero
