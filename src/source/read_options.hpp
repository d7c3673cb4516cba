/// What a user can tell a reader.
#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.hpp"

namespace reshard {

struct ReadOptions {
  /// A reader may skip the files that hold none of these parts. It need not leave the other parts out of its result.
  Parts parts = Parts::all;
  /// Dotted paths to the model and the optimizer, for trees that keep them under unusual keys.
  std::string model_key;
  std::string optimizer_key;
  /// The parameter that each optimizer id stands for, in the order of the groups.
  std::vector<std::string> optimizer_names;
};

}  // namespace reshard
