#include "formats/shared/zero/experts.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "formats/shared/zero/expert_layout.hpp"
#include "formats/shared/zero/loose_files.hpp"
#include "storage/path.hpp"

namespace reshard::zero {
namespace {

/// The `param_shapes` that this rank would have saved, if it counted its experts through all ranks.
Value shapes_of_rank(const Value& shapes, const std::vector<int64_t>& degrees, int64_t rank) {
  std::map<std::string, int64_t> local_counts;
  for (const Value& of_flat : shapes.items()) {
    for (const auto& entry : of_flat.entries()) {
      if (const auto key = ExpertKey::of(entry.first.as_text()))
        local_counts[key->layer] = std::max(local_counts[key->layer], key->number + 1);
    }
  }
  Value all = Value::list();
  for (size_t flat = 0; flat < degrees.size(); ++flat) {
    Value own = Value::dict();
    for (const auto& [name, shape] : shapes.item(flat).entries()) {
      const auto key = ExpertKey::of(name.as_text());
      if (!key && degrees[flat] != 1)
        throw input_error("has {} in a group of experts, but that is not an expert's parameter", describe(name));
      own.set(key ? key->with_number(key->number + rank % degrees[flat] * local_counts[key->layer]) : name, shape);
    }
    all.push_back(own);
  }
  return all;
}

}  // namespace

std::vector<Tensor> read_expert_files(Source& source, const SourceFiles& files, const Value& model_file) {
  SourceFiles found;
  const Value counts = model_file.at("num_experts");
  for (size_t layer = 0; layer < (counts.is_sequence() ? counts.items().size() : 1); ++layer) {
    for (int64_t expert = 0; expert < (counts.is_sequence() ? counts.item(layer) : counts).as_integer(); ++expert) {
      const std::string name = fmt::format("{}expert_{}_mp_rank_00_model_states.pt",
                                           counts.is_sequence() ? fmt::format("layer_{}_", layer) : "", expert);
      const auto file = std::ranges::find(files, name, [](const SourceFile* one) { return base_name(one->name); });
      if (file == files.end()) throw input_error("lacks '{}'; restore it, or name the folders of all nodes", name);
      found.push_back(*file);
    }
  }
  return read_loose_files(source, found, [](const SourceFile&) { return ""; });
}

Masters read_expert_partitions(const ShardSet& shards, const Value& wrapper, const Value& shapes,
                               Checkpoint& checkpoint, Catalog& catalog) {
  const auto world = static_cast<int64_t>(shards.size());
  std::vector<int64_t> degrees;
  for (const Value& count : wrapper.at("partition_count").items()) {
    if (count.as_integer() <= 0 || world % count.as_integer() != 0)
      throw input_error("has a group that is cut for {} ranks, which does not divide the world size {}",
                        describe(count), world);
    degrees.push_back(world / count.as_integer());
  }
  checkpoint.native.set("degrees", Value::list_of(degrees));
  const bool is_data_first = has_data_first(checkpoint.native);
  Masters masters;
  for (int64_t rank = 0; rank < (degrees.empty() ? 1 : std::ranges::max(degrees)); ++rank) {
    std::map<int64_t, ShardSet> by_degree;
    for (const int64_t degree : degrees) {
      if (by_degree.contains(degree)) continue;
      std::vector<size_t> holders;
      for (int64_t i = 0; i < world / degree; ++i)
        holders.push_back(is_data_first ? rank % degree * (world / degree) + i : rank % degree + i * degree);
      by_degree.emplace(degree, shards.subset(holders));
    }
    Checkpoint other{.training_dtype = checkpoint.training_dtype, .native = checkpoint.native.shallow_copy()};
    masters.merge(read_partitions(shards, wrapper, shapes_of_rank(shapes, degrees, rank),
                                  rank == 0 ? checkpoint : other, catalog,
                                  [&](size_t flat) -> const ShardSet& { return by_degree.at(degrees.at(flat)); }));
    if (rank != 0) unite(checkpoint, std::move(other));
  }
  return masters;
}

}  // namespace reshard::zero
