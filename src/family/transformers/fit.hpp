/// Holds a model's tensors against the architecture that its config describes.
#pragma once

#include "family/transformers/reading.hpp"

namespace reshard::family {

/// Two names of one weight. The model has at least one of them.
struct Tie {
  std::string original;  ///< The name under which transformers saves it.
  std::string copy;
  bool is_certain = true;  ///< Otherwise the table cannot tell whether this config ties them.
  bool is_chosen = true;   ///< By the config. Some classes tie whatever it says, unless both names are saved.
};

class Fit {
 public:
  Fit(std::shared_ptr<const Architecture> its_architecture, const Value& config, const std::vector<Tensor>& model,
      const std::string& wrapper = "");

  /// To the class that the config names, or else to the best. Nothing if the table lacks the model's type.
  [[nodiscard]] static std::optional<Fit> of(const Value& config, const std::vector<Tensor>& model);
  /// To each class of the type, under whatever wrapper the names have. The best comes first.
  [[nodiscard]] static std::vector<Fit> all_of(const Value& config, const std::vector<Tensor>& model);

  [[nodiscard]] size_t count_of_faults() const { return missing.size() + extra.size() + misshapen.size(); }

  std::shared_ptr<const Architecture> architecture;
  Reading reading;
  bool is_guessed = false;  ///< The config names no class that the table has.
  std::vector<Place> missing;
  std::vector<Place> left_out;  ///< They may be missing.
  std::vector<size_t> extra;    ///< Positions in the model, as are the next two.
  std::vector<size_t> ignored;
  std::vector<size_t> misshapen;
  std::vector<Tie> ties;
};

}  // namespace reshard::family
