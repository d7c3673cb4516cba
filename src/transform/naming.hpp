/// Choosing and changing the names of tensors. A parameter's optimizer state and its place in a group go with it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "model/checkpoint.hpp"

namespace reshard {

/// `FROM=TO`. With stars, FROM must match a whole name, and each star of TO stands for what the same star of FROM
/// matched. Without, the first FROM in a name becomes TO.
class Renaming {
 public:
  /// Throws a usage error if the text has no such form.
  explicit Renaming(const std::string& text);

  /// Nothing if the name does not match.
  [[nodiscard]] std::optional<std::string> apply(const std::string& name) const;

 private:
  std::vector<std::string> from_;  ///< What lies between the stars.
  std::vector<std::string> to_;
};

/// The names of the model's entries and of the optimizer's parameters, each once.
[[nodiscard]] std::vector<std::string> all_names(const Part& part);
/// Those of one part after another.
[[nodiscard]] std::vector<std::string> all_names(const Checkpoint& checkpoint);

/// In every part, gives each name the one that `change` returns, and removes what it returns nothing for. Throws if two
/// names become one.
void change_names(Checkpoint& checkpoint, const std::function<std::optional<std::string>(const std::string&)>& change);

/// The option `--rename` with a change of prefix that would turn most of `extra` into `missing`. Empty if there is
/// none.
[[nodiscard]] std::string suggest_rename(const std::vector<std::string>& missing,
                                         const std::vector<std::string>& extra);

}  // namespace reshard
