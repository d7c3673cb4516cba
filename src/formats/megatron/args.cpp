#include "formats/megatron/args.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "formats/megatron/megatron.hpp"

namespace reshard::megatron {
namespace {

constexpr int64_t most_ranks = 1 << 20;
constexpr int64_t most_layers = 1 << 16;

/// `x*3` is xxx, `(ab)*2` is abab, and `|` ends a chunk. `kind` is `t` for the decoder's layers, or `m` for those of
/// multi-token prediction.
std::optional<std::vector<int64_t>> layers_of_layout(const std::string& layout, char kind) {
  std::string expanded;
  size_t last = 0;  // Where the thing starts that a star would repeat.
  size_t open = 0;
  for (size_t at = 0; at < layout.size(); ++at) {
    if (layout[at] == '(') {
      open = expanded.size();
    } else if (layout[at] == ')') {
      last = open;
    } else if (layout[at] == '*') {
      const size_t end = std::min(layout.find_first_not_of("0123456789", at + 1), layout.size());
      const std::optional<int64_t> times = parse_count(layout.substr(at + 1, end - at - 1));
      if (!times || last > expanded.size() || times > most_layers) return std::nullopt;
      const std::string repeated = expanded.substr(last);
      expanded.resize(last);
      for (int64_t i = 0; i < *times && expanded.size() < most_ranks; ++i) expanded += repeated;
      at = end - 1;
    } else if (layout[at] != ',') {
      last = expanded.size();
      expanded += layout[at];
    }
  }
  std::vector<int64_t> layers{0};
  for (const char letter : expanded) {
    if (letter == '|') layers.push_back(0);
    if (letter == kind) ++layers.back();
  }
  return layers;
}

/// Nothing unless the pattern of a hybrid model marks its chunks.
std::optional<std::vector<int64_t>> layers_of_pattern(const Value& pattern) {
  if (!pattern.is_text() || !contains(pattern.as_text(), "|")) return std::nullopt;
  std::vector<int64_t> counts;
  for (const std::string& chunk : split(split(pattern.as_text(), '/').front(), '|'))
    counts.push_back(std::ssize(chunk));
  return counts;
}

/// What does not divide is left out, so that the sum tells.
std::vector<int64_t> layers_of_stages(const Args& args, int64_t layers, int64_t stages, int64_t chunks) {
  const int64_t first = stages == 1 ? 0 : args.count(first_stage_key, 0);
  const int64_t last = stages == 1 ? 0 : args.count(last_stage_key, 0);
  const int64_t embedding = args.is_set("account_for_embedding_in_pipeline_split") ? 1 : 0;
  const int64_t loss = args.is_set("account_for_loss_in_pipeline_split") ? 1 : 0;
  const int64_t others = stages - (first != 0 ? 1 : 0) - (last != 0 ? 1 : 0);
  const int64_t share = (layers + embedding + loss - first - last) / std::max<int64_t>(others, 1);
  std::vector<int64_t> counts(stages * chunks, share / chunks);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    if (first != 0) counts[chunk * stages] = first / chunks;
    if (last != 0) counts[(chunk + 1) * stages - 1] = last / chunks;
  }
  if (others != 0 && share < chunks) return {};
  counts.front() -= embedding;
  counts.back() -= loss;
  return counts;
}

}  // namespace

Args Args::of(const Checkpoint& checkpoint) {
  const Value* native = checkpoint.native_of(format_name, native_version);
  return native == nullptr ? Args() : Args{native->at("args")};
}

int64_t Args::count(const char* key, std::optional<int64_t> otherwise) const {
  const Value value = get(key);
  if (value.is_integer() && value.as_integer() > 0 && value.as_integer() <= INT32_MAX) return value.as_integer();
  if (value.is_none() && otherwise) return *otherwise;
  throw input_error("expected a positive number for {} in its args, found {}", key, describe(value));
}

int64_t Args::query_groups() const {
  return count(is_set("group_query_attention") ? "num_query_groups" : "num_attention_heads");
}

Grid::Grid(const Args& args)
    : tp(static_cast<int>(args.count(tp_key, 1))),
      pp(static_cast<int>(args.count(pp_key, 1))),
      ep(static_cast<int>(args.count(ep_key, 1))),
      etp(static_cast<int>(args.count(etp_key, tp))) {
  if (checked_multiply(int64_t{std::max(tp, etp)} * pp, ep) > most_ranks)
    throw input_error("expected at most {} ranks, found tp {}, pp {} and ep {}", most_ranks, tp, pp, ep);
  if (args.get("num_experts").is_none()) etp = tp;
}

std::string Grid::folder_of(Rank rank) const {
  std::string name = fmt::format("mp_rank_{:02}", rank.tp);
  if (pp > 1) name += fmt::format("_{:03}", rank.stage);
  return ep > 1 ? fmt::format("{}_{:03}", name, rank.ep) : name;
}

std::optional<std::vector<int64_t>> layers_by_chunk(const Args& args) {
  const int64_t layers = args.count("num_layers");
  const int64_t stages = args.count(pp_key, 1);
  const int64_t chunks = args.count(vpp_key, 1);
  if (layers > most_layers || stages * chunks > most_layers) return std::nullopt;
  const Value layout = args.get("pipeline_model_parallel_layout");
  auto counts = layout.is_none() ? layers_of_pattern(args.get(pattern_key)) : layers_of_layout(layout.as_text(), 't');
  if (!counts && layout.is_none()) counts = layers_of_stages(args, layers, stages, chunks);
  const bool fits = counts && !counts->empty() && std::ssize(*counts) % stages == 0 && std::ranges::min(*counts) >= 0 &&
                    std::reduce(counts->begin(), counts->end()) == layers;
  return fits ? std::move(counts) : std::nullopt;
}

std::optional<size_t> chunk_of_mtp(const Args& args) {
  const Value layout = args.get("pipeline_model_parallel_layout");
  const auto counts = layout.is_text() ? layers_of_layout(layout.as_text(), 'm') : std::nullopt;
  if (!counts) return std::nullopt;
  const auto found = std::ranges::max_element(*counts);
  if (*found != std::reduce(counts->begin(), counts->end()))
    throw input_error("spreads its multi-token prediction over several stages, which is unsupported");
  return *found == 0 ? std::nullopt : std::optional<size_t>(found - counts->begin());
}

}  // namespace reshard::megatron
