/// Finds the place in an architecture of each name, however it is spelled.
#pragma once

#include <set>
#include <unordered_map>

#include "family/transformers/architecture.hpp"
#include "model/tensor.hpp"
#include "transform/rules/pattern.hpp"

namespace reshard::family {

struct Place {
  const Entry* entry = nullptr;
  Dims numbers;        ///< In the holes `{i}`, `{j}` and so on.
  int64_t expert = 0;  ///< For a piece of a stack.
  std::string rest;    ///< Inside a tower that the table lacks.

  bool operator<(const Place& other) const {
    return std::tie(entry, numbers, expert, rest) < std::tie(other.entry, other.numbers, other.expert, other.rest);
  }
};

/// How a model's tensors are named and packed.
struct Form {
  std::string wrapper;  ///< What all the names start with.
  Style style = 0;
  std::map<const Entry*, Style> exceptions;
  std::set<const Packing*> in_pieces;

  [[nodiscard]] std::string pattern_of(const Architecture& architecture, const Entry& entry) const;
  [[nodiscard]] std::string name_of(const Architecture& architecture, const Place& place) const;
};

[[nodiscard]] bool fits(const Dims& shape, const std::optional<Lengths>& lengths);

class Reading {
 public:
  Reading(const Architecture& architecture, const std::vector<Tensor>& model, std::string wrapper = "");

  /// For any name, such as one that only a further model has.
  [[nodiscard]] std::optional<Place> find(const std::string& name) const;

  std::vector<std::optional<Place>> places;  ///< Parallel to the model.
  Form form;

 private:
  struct Spelling {
    Pattern pattern;
    const Entry* entry;
    uint32_t styles;  ///< A bit for each that spells the entry so.
  };
  struct Candidate {
    Place place;
    uint32_t styles;
  };

  [[nodiscard]] std::vector<Candidate> candidates_for(std::string_view name) const;
  [[nodiscard]] Style best_of(uint32_t styles) const;

  std::unordered_multimap<std::string, Spelling> by_skeleton_;
  std::vector<Spelling> with_stars_;
  std::vector<Style> ranking_;  ///< By how many of the model's names each explains.
};

/// The prefix that a trainer's wrapper has put before the names of the architecture, if any.
[[nodiscard]] std::string wrapper_in(const Architecture& architecture, const std::vector<Tensor>& model);

}  // namespace reshard::family
