/// `--like`: the values of one checkpoint in the arrangement of another, which the new job has saved.
#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.hpp"

namespace reshard {

/// Whether the families tie weights of these names. Some formats store a tied weight twice, and say nothing of it.
using MayBeTied = bool (*)(const std::string&, const std::string&);

struct LikeOptions {
  std::vector<std::string> resets;
  MayBeTied may_be_tied;
  AreEqual are_equal;
  /// The source's framework has model code of its own, and with it its own groups, data loader and FP8 scales.
  bool is_foreign = false;
};

/// Gives `checkpoint` the order, groups, state tree and `native` of `like`. Throws if their tensors or groups differ,
/// and if anything cannot be carried over that `resets` does not name.
void arrange_like(Checkpoint& checkpoint, const Checkpoint& like, const LikeOptions& options, Catalog& catalog);

/// If the part's optimizer is keyed by ids, names them after the groups of `named`, provided that all shapes fit.
void name_ids_after(Part& part, const Optimizer& named, std::string_view whose, Notes& notes);

}  // namespace reshard
