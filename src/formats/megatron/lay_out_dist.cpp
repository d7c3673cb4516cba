#include <algorithm>
#include <numeric>

#include "formats/megatron/dist_items.hpp"
#include "formats/megatron/dist_keys.hpp"
#include "formats/megatron/flat_buffers.hpp"
#include "formats/megatron/job.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/nemo.hpp"
#include "formats/megatron/saved_parts.hpp"
#include "pytorch/state_dict_writer.hpp"
#include "storage/path.hpp"

namespace reshard::megatron {
namespace {

Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool has_unlike_layers(const Job& job) {
  const auto alternates = [&](const char* key) {
    const Value every = job.distribution.args.get(key);
    return every.is_sequence() || (every.is_integer() && every.as_integer() > 1);
  };
  return job.checkpoint.native.get("numbered_layers") == true || alternates("moe_layer_freq") ||
         alternates("linear_attention_freq") || job.distribution.args.is_set("hetereogenous_dist_checkpoint") ||
         job.distribution.args.is_hybrid();
}

/// Each rank's slices are chunks of their own in its file, since torch reads a whole chunk for any part of it.
class Writer {
 public:
  Writer(std::shared_ptr<const Job> job, bool is_flat)
      : job_(std::move(job)),
        distribution_(job_->distribution),
        is_flat_(is_flat),
        numbers_layers_(has_unlike_layers(*job_)),
        items_(std::make_shared<DistItems>(job_->grid.size())) {}

  std::shared_ptr<const DistItems> items() {
    for (const Distribution::Entry& entry : distribution_.entries()) {
      if (!entry.tensor->tied_to.empty()) continue;
      add_tensor(entry, *entry.tensor, "");
      if (is_flat_) continue;
      for (const Tensor* slot : entry.slots) {
        const bool is_renamed = slot->slot == master_slot && !job_->groups.is_distributed;
        add_tensor(entry, *slot, fmt::format("optimizer.state.{}.", is_renamed ? "fp32_param" : slot->slot));
      }
    }
    for (const auto& [key, value] : job_->extras.entries()) {
      const Name name = Name::parse(key.as_text());
      add_object(key_of(name), file_of(name, 0), value);
    }
    add_rng();
    if (is_flat_) add_flat_optimizers();
    items_->check_whole();
    return items_;
  }

 private:
  [[nodiscard]] Stacked key_of(const Name& name) const {
    Stacked stacked = stacked_of(name, distribution_.args, distribution_.scheme, numbers_layers_);
    if (job_->is_of_nemo()) stacked.key.insert(0, nemo_prefix);
    return stacked;
  }

  [[nodiscard]] int file_of(const Name& name, int tp) const {
    const int stage = distribution_.place_of(name).value_or(Distribution::Place()).stage;
    return job_->grid.index_of(
        {tp % job_->grid.tp, stage, std::min(distribution_.ep_rank_of(name), job_->grid.ep - 1)});
  }

  void add_tensor(const Distribution::Entry& entry, const Tensor& tensor, const std::string& prefix) {
    const Box whole = Box::whole(tensor.shape);
    const std::vector<SavedPart> parts = saved_parts(tensor, distribution_.scheme.rules());
    for (const SavedPart& part : parts) add_item(entry, {&tensor, whole.with(0, part.rows)}, prefix, part.ending);
    if (parts.empty()) add_item(entry, {&tensor, whole}, prefix, "");
  }

  void add_item(const Distribution::Entry& entry, const Region& item, const std::string& prefix,
                const std::string& ending) {
    const Stacked stacked = key_of(entry.name);
    const Box whole = Box::whole(item.box.shape);
    const size_t axis = entry.rule != nullptr ? entry.rule->axis() : 0;
    const bool is_cut = entry.rule != nullptr && entry.rule->split.is_integer() && axis < whole.shape.size();
    const int degree = !is_cut ? 1 : entry.name.expert ? job_->grid.etp : job_->grid.tp;
    const int runs =
        degree == 1 || !ending.empty() ? degree : degree * std::max(static_cast<int>(entry.rule->parts.size()), 1);
    const std::string key = fmt::format("{}{}{}", prefix, stacked.key, ending);
    for (int run = 0; run < runs; ++run) {
      Box box = runs == 1 ? whole : whole.with(axis, chunk_of(whole.shape[axis], runs, run));
      if (runs != 1 && box.count() == 0) continue;
      const Box placed{joined(stacked.place, box.origin), joined(Dims(stacked.place.size(), 1), box.shape)};
      if (!ending.empty()) box.origin[0] += item.box.origin[0];
      items_->add_chunk(key, item.tensor->dtype, joined(stacked.shape, whole.shape), placed,
                        file_of(entry.name, run % degree),
                        [region = Region{item.tensor, box}, shape = placed.shape](TorchWriter& archive) {
                          return archive.add(region.tensor->dtype, shape, {region});
                        });
    }
  }

  void add_object(const Stacked& stacked, int file, const Value& value) {
    if (value.is_none()) return items_->add_object(stacked.object_key(), file);
    items_->add_object(stacked.object_key(), file, [job = job_, value](TorchWriter& archive) {
      return write_attached(job->checkpoint, Value::list({value}),
                            [&](const Tensor& tensor) { return archive.add(tensor); });
    });
  }

  void add_rng() {
    const std::vector<Value>& states = job_->checkpoint.shard_state;
    for (int64_t i = 0; i < std::ssize(states); ++i) {
      const Dims shape = job_->checkpoint.native.at("rng_shape").as_dims();
      add_object({"rng_state", boxes_of_flat_range(Box::whole(shape), {i, i + 1}).front().origin, shape}, 0,
                 states[i].at("rng_state"));
    }
  }

  void add_flat_optimizers() {
    distribution_.require_order("--layout dist");
    const std::vector<Chain> chains = chains_of(job_->grid);
    for (size_t c = 0; c < chains.size(); ++c) {
      const std::vector<Rank> holders = holders_of(chains[c], job_->grid);
      for (size_t i = 0; i < holders.size(); ++i)
        add_flat_optimizer(chains[c], holders[i], flat_prefix(chains.size(), c, i));
    }
  }

  void add_flat_optimizer(Chain chain, Rank rank, const std::string& prefix) {
    const int file = job_->grid.index_of({rank.tp % job_->grid.tp, rank.stage, rank.ep});
    const Value optimizer = job_->groups.state_dict(chain);
    for (const auto& [key, value] : optimizer.entries()) add_object({prefix + key.as_text()}, file, value);
    const auto slices = std::make_shared<const std::vector<RankSlice>>(distribution_.slices_of(rank, chain));
    const Value dtypes = dtypes_of(*slices, distribution_.args, job_->has_text_keys());
    const int64_t padding = std::lcm(distribution_.args.count("data_parallel_size", 1), 128);
    Value unpadded = Value::list();
    Value padded = Value::list();
    for (const Buffer& buffer : buffers_of(*slices, rank.stage, distribution_.args)) {
      std::vector<int64_t> lengths;
      for (const Bucket& bucket : buffer) {
        add_bucket(bucket_key(prefix, unpadded.items().size(), dtypes, lengths.size()), bucket, slices, file);
        lengths.push_back(bucket.length);
      }
      unpadded.push_back(Value::dict({{dtypes, Value::list_of(lengths)}}));
      for (int64_t& length : lengths) length = round_up(length, padding);
      padded.push_back(Value::dict({{dtypes, Value::list_of(lengths)}}));
    }
    add_object({prefix + "per_bucket_numel"}, file, padded);
    add_object({prefix + "per_bucket_numel_unpadded"}, file, unpadded);
  }

  /// A chunk for each parameter, with the gap after it.
  void add_bucket(const std::string& key, const Bucket& bucket,
                  const std::shared_ptr<const std::vector<RankSlice>>& slices, int file) {
    for (size_t i = 0; i < bucket.starts.size(); ++i) {
      const int64_t start = bucket.starts[i].second;
      const Bucket own{{{bucket.starts[i].first, 0}},
                       (i + 1 == bucket.starts.size() ? bucket.length : bucket.starts[i + 1].second) - start};
      if (own.length == 0) continue;
      for (const char* slot : flat_slots) {
        items_->add_chunk(key + slot, slices->front().slot(slot).dtype, {bucket.length}, {{start}, {own.length}}, file,
                          [=](TorchWriter& archive) { return add_flat(archive, {&own, 1}, *slices, slot); });
      }
    }
  }

  std::shared_ptr<const Job> job_;
  const Distribution& distribution_;
  bool is_flat_;
  bool numbers_layers_;
  std::shared_ptr<DistItems> items_;
};

Value common_of(const Job& job, bool is_flat, const StateDictWriter& writer) {
  Value root = job.common();
  Value metadata = Value::dict({{"singleton_local_shards", false}, {"chained_optim_avoid_prefix", true}});
  const char* form = is_flat ? "dp_reshardable" : "fully_reshardable";
  if (job.groups.is_distributed) metadata.set("distrib_optim_sharding_type", form);
  root.set("content_metadata", metadata);
  root = writer.attached(root);
  if (!job.has_optimizer()) return root;
  Value optimizers = Value::dict();
  for (const Chain chain : chains_of(job.grid)) {
    Value optimizer = is_flat ? Value::dict() : writer.attached(job.groups.state_dict(chain));
    if (job.groups.is_distributed) optimizer.set("param_state_sharding_type", form);
    if (const Tensor* step = job.groups.own_step())
      Value(inner_state_dict(optimizer)).set("state", Value::dict({{"common_step", writer.write(*step)}}));
    optimizers.set(optimizers.entries().size(), optimizer);
  }
  const Value all = job.grid.ep == 1 ? optimizers.at(0) : optimizers;
  root.set("optimizer", job.is_of_nemo() ? Value::list({all}) : all);
  return root;
}

}  // namespace

void add_dist_files(Layout& layout, const std::string& folder, const std::shared_ptr<const Job>& job) {
  const bool is_flat = job->checkpoint.native.at("layout") == "dist-flat";
  if (is_flat && !(job->has_optimizer() && job->groups.is_distributed))
    throw usage_error("--layout dist-flat is for the distributed optimizer, which is not there; use --layout dist");
  dcp::add_chunk_files(layout, folder, Writer(job, is_flat).items());
  for (OutputFile& file : layout.files) file.shard.reset();  // Any rank may ask for any chunk.
  layout.files.push_back(file_of_whole_tensors(
      join_path(folder, common_name), job->checkpoint, job->catalog,
      [job, is_flat](const StateDictWriter& writer) { return common_of(*job, is_flat, writer); }));
  const char* backend =
      R"({"sharded_backend": "torch_dist", "sharded_backend_version": 1, "common_backend": "torch", "common_backend_version": 1})";
  layout.files.emplace_back(file_of_bytes(join_path(folder, backend_name), backend)).is_marker = true;
}

}  // namespace reshard::megatron
