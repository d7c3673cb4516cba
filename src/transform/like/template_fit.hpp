/// What the steps of `arrange_like` share. Each changes one part of the checkpoint.
#pragma once

#include <map>
#include <set>

#include "model/checkpoint.hpp"
#include "transform/like/like.hpp"

namespace reshard {

/// Keeps account of what cannot be carried over, and of whether the user has accepted that.
class Resets {
 public:
  /// All that a thing answers to. Messages use the first.
  using Names = std::vector<std::string>;

  explicit Resets(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {}

  /// Whether a pattern matches one of the names, or a part of it that ends at a dot.
  bool has(const Names& names);
  /// Says that a thing cannot be carried over.
  void need(const Names& names, std::string_view why);
  /// Throws if one of those is not reset, or if a pattern has matched nothing.
  void finish(Notes& notes) const;

 private:
  std::vector<std::string> patterns_;
  std::set<std::string> matched_;
  std::map<std::string, std::string> refused_;
};

struct TemplateFit {
  Checkpoint& checkpoint;
  const Checkpoint& like;
  Catalog& catalog;
  Resets resets;
  bool is_foreign;
  /// For each of the template's optimizer groups, the source's that it takes its options from.
  std::vector<std::optional<size_t>> source_groups;

  /// Moves each to where the template has an optimizer of the same parameters.
  void place_further_optimizers();
  /// They are carried with the state, tensor by tensor.
  void check_further_models();
  void carry_model(MayBeTied may_be_tied, const AreEqual& are_equal);
  void carry_optimizer();
  void carry_state();
  void carry_side_files();

  /// One of the template's trees, with its tensors attached to the checkpoint.
  [[nodiscard]] Value adopt(const Value& tree) const;
  /// A scalar of the same kind as `kind`.
  [[nodiscard]] Tensor scalar_like(const Tensor& kind, double number) const;
  /// Widens a tensor to the template's dtype. Narrowing would lose bits, so it is left to the loader.
  void widen(Tensor& tensor, DType dtype) const;
};

}  // namespace reshard
