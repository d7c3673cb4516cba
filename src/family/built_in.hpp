/// The JSON files of this folder, which are compiled into the program.
#pragma once

#include <span>
#include <string_view>

namespace reshard::family {

struct BuiltIn {
  std::string_view name;
  std::string_view json;
};

[[nodiscard]] std::span<const BuiltIn> built_in_architectures();
[[nodiscard]] std::span<const BuiltIn> built_in_families();
[[nodiscard]] std::span<const BuiltIn> built_in_rule_sets();

}  // namespace reshard::family
