/// A pattern for the names of tensors. A star stands for any text, and a hole such as `{layer}` for a number.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"

namespace reshard {

/// What the stars and the holes of a pattern stand for in one name.
struct Captures {
  std::vector<std::string> stars;
  std::map<std::string, int64_t> numbers;
  auto operator<=>(const Captures&) const = default;
};

class Pattern {
 public:
  /// Without `has_holes`, braces are text. Throws if a hole has no name or is not closed.
  explicit Pattern(std::string text, bool has_holes = true);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] size_t stars() const { return runs_.size() - 1; }
  [[nodiscard]] std::set<std::string> holes() const;

  /// Nothing unless all of the name matches. Each star takes as little as it can.
  [[nodiscard]] std::optional<Captures> match(std::string_view name) const;
  [[nodiscard]] std::string fill(const Captures& captures) const;

 private:
  struct Token {
    std::string text;
    bool is_hole = false;
  };
  using Run = std::vector<Token>;

  /// Where the run ends, if it matches at `at`.
  static std::optional<size_t> match_at(const Run& run, std::string_view name, size_t at,
                                        std::map<std::string, int64_t>& numbers);

  std::string text_;
  std::vector<Run> runs_;  ///< What lies between the stars.
};

}  // namespace reshard
