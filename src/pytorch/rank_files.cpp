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

std::optional<Range> number_after(const std::string& name, std::string_view word) {
  for (size_t at = name.find(word); at != std::string::npos; at = name.find(word, at + 1)) {
    size_t begin = at + word.size();
    if (begin < name.size() && contains("-_=", name.substr(begin, 1))) ++begin;
    const size_t end = std::min(name.find_first_not_of("0123456789", begin), name.size());
    const bool starts_word = at == 0 || std::isalpha(static_cast<unsigned char>(name[at - 1])) == 0;
    if (starts_word && end > begin) return Range{static_cast<int64_t>(begin), static_cast<int64_t>(end)};
  }
  return std::nullopt;
}

std::optional<int> shard_in_name(const std::string& name) {
  // Composer's first archive has the model in it. DeepSpeed's `mp_rank` is not the rank of a process.
  if (matches_glob("@(*-rank0?(.*)|rank_0/*|?(*/)mp_rank_*)", name)) return std::nullopt;
  for (const char* word : {"rank", "rng_state", "random_states"}) {
    const std::optional<Range> digits = number_after(name, word);
    const auto shard = digits ? parse_count(name.substr(digits->begin, digits->size())) : std::nullopt;
    if (shard && *shard < INT32_MAX) return static_cast<int>(*shard);
  }
  return std::nullopt;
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

}  // namespace reshard
