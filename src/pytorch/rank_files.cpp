#include "pytorch/rank_files.hpp"

#include <cctype>

#include "base/text.hpp"
#include "pytorch/shard_set.hpp"
#include "storage/path.hpp"

namespace reshard {

std::string RankedName::glob() const { return escape_glob(prefix) + "+([0-9])" + escape_glob(suffix); }

std::optional<int64_t> RankedName::rank_in(std::string_view name) const {
  if (name.size() <= prefix.size() + suffix.size() || !name.starts_with(prefix) || !name.ends_with(suffix))
    return std::nullopt;
  const auto rank = parse_count(name.substr(prefix.size(), name.size() - prefix.size() - suffix.size()));
  return rank < INT32_MAX ? rank : std::nullopt;
}

SourceFiles files_named(Source& source, const RankedName& name) {
  SourceFiles files = source.files(parent_of(name.of(0)));
  std::erase_if(files, [&](const SourceFile* file) { return !name.rank_in(file->name); });
  return files;
}

SourceFiles files_of_all_ranks(Source& source, const RankedName& name, std::optional<int64_t> world) {
  const SourceFiles files = files_named(source, name);
  std::vector<int64_t> ranks;
  for (const SourceFile* file : files) ranks.push_back(*name.rank_in(file->name));
  if (!world) world = ranks.empty() ? 1 : std::ranges::max(ranks) + 1;
  SourceFiles ordered;
  for (const size_t i : order_by_rank(files, ranks, *world, name.prefix + "N" + name.suffix))
    ordered.push_back(files[i]);
  return ordered;
}

std::pair<std::string, Dims> take_numbers(const std::string& name) {
  std::pair<std::string, Dims> taken;
  for (size_t at = 0; at < name.size();) {
    const size_t end = std::min(name.find_first_not_of("0123456789", at), name.size());
    if (end != at) taken.second.push_back(parse_count(name.substr(at, end - at)).value_or(-1));
    taken.first += end != at ? '#' : name[at];
    at = std::max(end, at + 1);
  }
  return taken;
}

}  // namespace reshard
