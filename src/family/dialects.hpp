/// Takes a model from one framework's names and packing to another's, by way of the hub.
#pragma once

#include "family/family.hpp"

namespace reshard::family {

struct DialectOptions {
  bool is_lenient = false;       ///< A model that transformers cannot run keeps its names, and is not refused.
  bool names_are_given = false;  ///< The user's rules have named the tensors for the hub.
  bool keeps_wrapper = false;    ///< The user has dealt with the prefix that a trainer's wrapper adds.
  AreEqual are_equal;
  std::string rotary;             ///< For MaxText's Llama: "pairs", "halves", or nothing if the user has not said.
  bool separates_layers = false;  ///< For MaxText: its job does not scan the layers.
};

/// By telltale names and files. It is the hub if there are none.
[[nodiscard]] Dialect dialect_of(const Checkpoint& checkpoint, const Value& config);

/// Makes a `config.json` if the framework's own settings tell it. For Megatron and Meta, it returns the settings that
/// the config stands for, unless the checkpoint has that framework's own.
Value to_dialect(Checkpoint& checkpoint, Dialect wanted, Catalog& catalog, const DialectOptions& options = {});

/// For a reader that knows the dialect of its files. It does nothing if the config's family has no such dialect.
void read_as(Checkpoint& checkpoint, Dialect dialect, const Value& config, Catalog& catalog);

}  // namespace reshard::family
