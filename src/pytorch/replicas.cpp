#include "pytorch/replicas.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pytorch/names.hpp"

namespace reshard {

std::optional<bool> have_equal_content(const Piece& a, const Piece& b, const Catalog& catalog) {
  if (a == b) return true;
  if (a.axes != b.axes || a.offset_bytes != b.offset_bytes || a.stored != b.stored || a.signs != b.signs)
    return std::nullopt;
  const Record& first = catalog.records[a.record];
  const Record& second = catalog.records[b.record];
  const auto bytes = catalog.bytes_of(a.record);
  const auto other_bytes = catalog.bytes_of(b.record);
  if (!(bytes && other_bytes) && (first.crc == 0 || second.crc == 0)) return std::nullopt;
  if (bytes ? bytes == other_bytes : first.crc == second.crc && first.length == second.length) return true;
  // The records may differ outside the pieces, unless each piece is all of its record.
  const int64_t size = a.box().count() * item_bytes(a.stored);
  return first.length == size && second.length == size ? std::optional(false) : std::nullopt;
}

std::optional<bool> have_equal_content(const Tensor& a, const Tensor& b, const Catalog& catalog) {
  if (a.shape != b.shape) return false;
  if (a.first_name() == b.first_name()) return true;
  return have_equal_content(a.pieces, b.pieces, catalog);
}

std::optional<bool> have_equal_content(std::span<const Piece> a, std::span<const Piece> b, const Catalog& catalog) {
  if (a.size() != b.size()) return std::nullopt;
  for (size_t i = 0; i < a.size(); ++i) {
    if (const auto equal = have_equal_content(a[i], b[i], catalog); equal != true) return equal;
  }
  return true;
}

void finish_with_replicas(Tensor& tensor, const Catalog& catalog) {
  tensor.set_replicas_aside();
  tensor.finish();
  if (tensor.pieces.size() != 1) return;
  const auto odd = std::ranges::find_if(tensor.replicas, [&](const Piece& copy) {
    return have_equal_content(tensor.pieces.front(), copy, catalog) == false;
  });
  if (odd == tensor.replicas.end()) return;
  const std::string key = tensor.key();
  if (tensor.shape.empty() && is_progress_counter(key.substr(key.rfind('.') + 1))) {
    throw input_error("copy {} of '{}' differs from copy 0; is a shard from another step?",
                      odd - tensor.replicas.begin() + 1, key);
  }
}

}  // namespace reshard
