#include "family/built_in.hpp"

#include <array>

namespace reshard::family {

using std::string_view_literals::operator""sv;

std::span<const BuiltIn> built_in_architectures() {
  static constexpr auto files = std::to_array<BuiltIn>({
#include <family_architectures.inc>
  });
  return files;
}

std::span<const BuiltIn> built_in_families() {
  static constexpr std::array files{
#include <family_data.inc>
  };
  return files;
}

std::span<const BuiltIn> built_in_rule_sets() {
  static constexpr std::array files{
#include <family_sets.inc>
  };
  return files;
}

}  // namespace reshard::family
