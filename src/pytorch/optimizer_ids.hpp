/// Finds out which parameter each id of a saved optimizer stands for. torch stores no names.
///
/// The ids count through the groups, and each group takes its parameters in the model's order. So the answer is a way
/// to deal the model's tensors out to the groups, skipping some (buffers, frozen weights), in which every id's state
/// fits its tensor. All such ways are searched, since knowing that there is only one is what makes it safe.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/note.hpp"

namespace reshard {

struct IdCandidate {
  std::string name;
  bool is_matrix = false;  ///< It has two axes or more.
  bool unlikely = false;   ///< It is named like a buffer, or repeats an earlier tensor's content.
};

struct IdGroup {
  size_t size = 0;
  std::optional<double> weight_decay;
};

struct IdProblem {
  std::vector<IdCandidate> candidates;  ///< In the model's order.
  std::vector<IdGroup> groups;
  std::vector<bool> has_state;  ///< By id.
  std::function<bool(size_t id, size_t candidate)> fits;
};

struct IdMatch {
  std::vector<size_t> chosen;                 ///< By id: the candidate, in one way that fits.
  std::vector<std::vector<size_t>> possible;  ///< By id: the candidates in all the ways that fit.

  /// Whether there is one answer for every id that has state.
  [[nodiscard]] bool is_settled(const IdProblem& problem) const;
};

/// By the evidence alone. Nothing if no way fits, or if there are too many to search.
[[nodiscard]] std::optional<IdMatch> match_ids(const IdProblem& problem);

/// The candidate of each id: by the evidence or, failing that, by the habits of training scripts, which is noted as a
/// guess. Nothing if even those leave a choice.
[[nodiscard]] std::optional<std::vector<size_t>> settle_ids(const IdProblem& problem, Notes& notes);

/// The candidate of each id, from the user's list. Throws if the list contradicts the evidence.
[[nodiscard]] std::vector<size_t> apply_given_names(const IdProblem& problem, const std::vector<std::string>& names);

}  // namespace reshard
