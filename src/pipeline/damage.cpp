#include "pipeline/damage.hpp"

#include <map>

#include "base/text.hpp"

namespace reshard {

std::vector<Error> explain_damage(const std::vector<BadRecord>& bad, const Inputs& inputs,
                                  std::initializer_list<const Checkpoint*> checkpoints) {
  if (bad.empty()) return {};
  std::map<RecordId, std::vector<std::string>> tensors_in;
  for (const BadRecord& one : bad) tensors_in[one.record];
  for (const Checkpoint* checkpoint : checkpoints) {
    checkpoint->for_each_tensor([&](const Tensor& tensor) {
      for (const auto* copies : {&tensor.pieces, &tensor.replicas}) {
        for (const Piece& piece : *copies) {
          const auto found = tensors_in.find(piece.record);
          if (found == tensors_in.end() || (!found->second.empty() && found->second.back() == tensor.key())) continue;
          found->second.push_back(tensor.key());
        }
      }
    });
  }
  std::vector<Error> errors;
  for (const BadRecord& one : bad) {
    const Record& record = inputs.catalog.records[one.record];
    const std::vector<std::string>& names = tensors_in[one.record];
    errors.emplace_back(
        ErrorKind::checksum, inputs.path_of(one.record),
        fmt::format("bytes {} to {}{} should have the CRC-32 {:08x}, but have {:08x}; the file is damaged, so restore "
                    "it from another copy",
                    record.base, record.base + record.length,
                    names.empty() ? "" : fmt::format(", which hold {},", list_some(names)), record.crc, one.found_crc));
  }
  return errors;
}

}  // namespace reshard
