#include "pytorch/present_shards.hpp"

#include <algorithm>

#include "pytorch/shard_set.hpp"

namespace reshard {

SourceFiles PresentShards::in_order(const SourceFiles& files, const std::vector<int64_t>& ranks, int64_t world,
                                    std::string_view what) {
  const RankOrder order = order_present_ranks(files, ranks, world, what);
  if (order.size() < static_cast<size_t>(world) && !refusal_) refusal_ = missing_shards(order, world, what);
  if (order.empty()) require_all();
  present_.clear();
  world_ = world;
  SourceFiles ordered;
  for (const auto& [rank, index] : order) {
    present_.insert(rank);
    ordered.push_back(files[index]);
  }
  return ordered;
}

SourceFiles PresentShards::files_of(Source& source, const RankedName& name, std::optional<int64_t> world) {
  const std::set<int64_t> before = present_;
  SourceFiles files = files_named(source, name);
  if (!are_all())
    std::erase_if(files, [&](const SourceFile* file) { return !before.contains(*name.rank_in(file->name)); });
  std::vector<int64_t> ranks;
  for (const SourceFile* file : files) ranks.push_back(*name.rank_in(file->name));
  files = in_order(files, ranks, world.value_or(ranks.empty() ? 1 : std::ranges::max(ranks) + 1),
                   name.prefix + "N" + name.suffix);
  if (!before.empty() && present_ != before) require_all();
  return files;
}

void PresentShards::require_all() const {
  if (refusal_) throw Error(*refusal_);
}

Checkpoint PresentShards::read(const std::function<Checkpoint(PresentShards&)>& read) {
  PresentShards present;
  Checkpoint checkpoint;
  try {
    checkpoint = read(present);
  } catch (const SharedError&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::input && error.path().empty()) present.require_all();
    throw;
  }
  if (present.are_all()) return checkpoint;
  checkpoint.shards = static_cast<int>(present.world_);
  checkpoint.shard_state.clear();
  checkpoint.state = checkpoint.state.without({"rng"});
  checkpoint.notes.dropped(
      "the state of single shards, since the source lacks {} of its {} shards; the others have every tensor",
      present.world_ - std::ssize(present.present_), present.world_);
  return checkpoint;
}

}  // namespace reshard
