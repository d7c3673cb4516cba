/// Files that have their training rank in their name, as `rank3.pt` does.
#pragma once

#include <optional>
#include <string>

#include "source/source.hpp"
#include "trainer/names.hpp"

namespace reshard {

struct RankedName {
  std::string prefix;
  std::string suffix;

  [[nodiscard]] std::string of(int64_t rank) const { return prefix + std::to_string(rank) + suffix; }
  [[nodiscard]] std::string glob() const;
  [[nodiscard]] std::optional<int64_t> rank_in(std::string_view name) const;
};

/// The files of that name, in the folder that the prefix names. With several source folders a name may come twice.
[[nodiscard]] SourceFiles files_named(Source& source, const RankedName& name);

/// The same, in the order of their ranks. Throws unless those are 0 to `world` - 1, or up to the highest without it.
[[nodiscard]] SourceFiles files_of_all_ranks(Source& source, const RankedName& name, std::optional<int64_t> world = {});

/// A name as its text, with # for each run of digits, and those numbers.
[[nodiscard]] std::pair<std::string, Dims> take_numbers(const std::string& name);

}  // namespace reshard
