#include "pipeline/fingerprint.hpp"

#include <algorithm>
#include <map>

#include "base/checksums.hpp"
#include "formats/format.hpp"
#include "model/value_walk.hpp"

namespace reshard {

namespace {

/// Computed bytes have no checksum, but their inputs may.
bool has_checksum(RecordId id, const Catalog& catalog) {
  const Record& record = catalog.records[id];
  if (record.crc != 0 || !is_made(record.file)) return record.crc != 0 || record.file >= first_made_file;
  return std::ranges::all_of(catalog.maker_of(record.file).inputs(),
                             [&](RecordId input) { return has_checksum(input, catalog); });
}

std::string_view format_to_hash(const Checkpoint& checkpoint) {
  const Format* format = find_format(checkpoint.format);
  return format == nullptr || format->fingerprinted_as.empty() ? checkpoint.format : format->fingerprinted_as;
}

}  // namespace

Fingerprint fingerprint_of(const Checkpoint& checkpoint, const Catalog& catalog) {
  Fingerprint fingerprint;
  uint64_t hash = hash_of(format_to_hash(checkpoint), hash_of(checkpoint.shards, 0));
  const auto mix = [&](const auto& part) { hash = hash_of(part, hash); };
  std::map<const Tensor*, const SideFile*> side_files;
  for (const SideFile& file : checkpoint.side_files) side_files[&file.content] = &file;
  const auto mix_tensor = [&](const Tensor& tensor) {
    mix(tensor.key());
    mix(tensor.tied_to);
    for (const Piece* in_order : tensor.pieces_in_order()) {
      const Piece& piece = *in_order;
      const Record& record = catalog.records[piece.record];
      const std::optional<std::string_view> bytes = catalog.bytes_of(piece.record);
      for (const Piece::Axis& axis : piece.axes) {
        for (const int64_t number : {axis.begin, axis.size, axis.stride_bytes}) mix(number);
      }
      mix(name_of(piece.stored));
      for (const int64_t number : {piece.offset_bytes, record.length, int64_t{record.crc}}) mix(number);
      // A release left such a large file on the disk.
      const bool is_unhashed = tensor.name == "adapter_config.json" && record.length > 64 * kib;
      if (bytes && !is_unhashed) mix(*bytes);
      if (record.crc == 0 && is_made(record.file) && !catalog.files_of(piece.record).empty()) {
        for (const RecordId input : catalog.maker_of(record.file).inputs()) mix(int64_t{catalog.records[input].crc});
      }
      if (is_made(record.file) && catalog.files_of(piece.record).empty()) {
        for (const RecordId input : catalog.maker_of(record.file).inputs()) {
          if (const auto packed = catalog.bytes_of(input)) mix(*packed);
        }
      }
      const bool is_checked = has_checksum(piece.record, catalog) && !is_unhashed;
      if (is_checked || !tensor.tied_to.empty()) continue;
      fingerprint.is_partial = true;
      if (!side_files.contains(&tensor)) fingerprint.unchecked_bytes += piece.box().count() * item_bytes(piece.stored);
    }
  };
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    const auto side = side_files.find(&tensor);
    if (!tensor.is_implied && (side == side_files.end() || !side->second->is_other)) mix_tensor(tensor);
  });
  std::vector<Value> trees{checkpoint.main().extras,
                           checkpoint.state,
                           Value::list(checkpoint.shard_state),
                           checkpoint.facts.is_hashed ? checkpoint.native : Value(),
                           checkpoint.main().optimizer().other_slots,
                           checkpoint.main().optimizer().other_keys};
  for (const ParameterGroup& group : checkpoint.main().optimizer().groups) {
    trees.push_back(Value::tuple({group.options, Value::list_of(group.parameters)}));
  }
  mix(static_cast<int64_t>(hash_tree(Value::list(trees))));
  fingerprint.without_other_files = fmt::format("{:016x}", hash);
  for (const SideFile& file : checkpoint.side_files) {
    if (file.is_other) mix_tensor(file.content);
  }
  fingerprint.text = fmt::format("{:016x}", hash);
  return fingerprint;
}

}  // namespace reshard
