/// One class of transformers under one config, from the generated table. docs/architectures.md specifies its files.
#pragma once

#include <array>
#include <deque>

#include "family/transformers/formulas.hpp"

namespace reshard::family {

/// One of the ways in which transformers accepts a model's names, as a sum of these.
using Style = unsigned;
namespace style {
inline constexpr Style saved = 1;         ///< As on disk, and not as in memory.
inline constexpr Style older = 2;         ///< With the modules of transformers 4, such as `vision_model`.
inline constexpr Style legacy = 4;        ///< `gamma` and `beta`, `weight_g` and `weight_v`.
inline constexpr Style other_prefix = 8;  ///< Without the base model's prefix, or with it for a base model.
inline constexpr Style count = 16;
}  // namespace style

/// A length is nothing where the table cannot derive it.
using Lengths = std::vector<std::optional<int64_t>>;

struct Packing;

/// The tensors that one pattern names, one in each layer.
struct Entry {
  std::array<std::string, 4> patterns;  ///< By `saved` and `older`.
  const Formulas* formulas = nullptr;
  Value shape;
  const Packing* packing = nullptr;
  bool is_piece = false;  ///< It is what its packing makes for the disk, and is not in memory.
  bool is_optional = false;
  bool is_saved = true;
  bool stays_float32 = false;
  bool avoids_float16 = false;
};

/// Tensors that come together.
struct Block {
  std::vector<Value> counts;  ///< Of each hole.
  Value condition;
  std::vector<const Entry*> entries;
};

/// Tensors in memory that are other tensors on disk, such as the experts of a layer.
struct Packing {
  std::vector<const Entry*> wholes;
  std::vector<const Entry*> pieces;
  Value rule;
};

/// The copies go to the originals in turn. If both are one entry, `cycle` counts the originals.
struct TieRule {
  const Entry* copy;
  const Entry* original;  ///< Null if it lies in a tower that calls it otherwise.
  const Formulas* formulas;
  Value condition;
  Value cycle;
  bool is_only_first;  ///< Of the copies.
};

class Architecture {
 public:
  Architecture(const Value& table, std::string class_name, const Value& config);
  Architecture(const Architecture&) = delete;
  Architecture& operator=(const Architecture&) = delete;
  ~Architecture() = default;

  [[nodiscard]] std::string pattern_of(const Entry& entry, Style style) const;
  /// Nothing if not even its rank is known.
  [[nodiscard]] static std::optional<Lengths> shape_of(const Entry& entry, const Dims& numbers);
  /// Whether transformers passes over a tensor of this name when it loads the model.
  [[nodiscard]] bool ignores(const std::string& name) const;

  std::string name;
  std::string prefix;  ///< Of the base model, with its dot.
  bool is_base = false;
  std::deque<Entry> entries;
  std::vector<Block> blocks;
  std::deque<Packing> packings;
  std::vector<TieRule> ties;
  /// For each tower whose type the table lacks: that type, and an entry whose star stands for all its tensors.
  std::vector<std::pair<std::string, const Entry*>> unknown_towers;

 private:
  class Builder;

  std::vector<std::shared_ptr<const Formulas>> formulas_;
  std::vector<std::string> ignored_;
};

}  // namespace reshard::family
