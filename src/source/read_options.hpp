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
  Value rules;         ///< The user's split rules: a parsed file, the name of a built-in set, or None.
  Value param_shapes;  ///< For FSDP's flat parameters, a dict from name to shape; or None.
  /// Where the ranks' copies of a parameter or of its optimizer state differ, take the first and do not refuse.
  bool takes_first_copy = false;
  /// The tensors will only be listed. A reader need not unpack compressed ones, and may then say anything of their
  /// bytes.
  bool only_listed = false;
  /// No bulk data will be read and no fingerprint kept. A reader may then leave out checksums that cost a request each,
  /// and must say so in the catalog.
  bool spares_checksums = false;
  /// Put the whole saved tree into the checkpoint's `state`, and look for no model in it. DCP only.
  bool as_one_tree = false;
  /// It is a template for `--like`, so even a format that has one fixed arrangement when written must give its own.
  bool as_template = false;
  bool is_of_run = false;  ///< The user has named the run, of which the source is the chosen step.
};

}  // namespace reshard
