#include <algorithm>

#include "formats/megatron/flat_buffers.hpp"
#include "formats/megatron/job.hpp"
#include "formats/megatron/megatron.hpp"
#include "storage/path.hpp"

namespace reshard::megatron {
namespace {

class RankFiles {
 public:
  RankFiles(std::shared_ptr<const Job> job, int index)
      : job_(std::move(job)),
        index_(index),
        rank_(job_->grid.rank_at(index)),
        slices_(job_->distribution.slices_of(rank_)) {
    if (!job_->has_optimizer()) return;
    for (const Chain chain : chains_of(job_->grid)) {
      const std::vector<RankSlice>& own =
          chains_.emplace_back(chain, job_->distribution.slices_of(rank_, chain)).second;
      if (job_->groups.is_distributed && depends_on_unknown_bucket_size(buffers_of(own, rank_.stage, args()), args()))
        throw input_error(
            "has parameters whose places depend on the size of the job's buckets, which its args leave open; use "
            "--layout dist");
    }
    for (RankSlice& slice : slices_) slice.slots.clear();
  }

  [[nodiscard]] FileContent rank_file() const {
    TorchWriter archive;
    const auto attached = [&](const Value& tree) {
      return write_attached(job_->checkpoint, tree, [&](const Tensor& tensor) { return archive.add(tensor); });
    };
    Value root = attached(job_->common());
    const int chunks = job_->distribution.chunks();
    for (int chunk = 0; chunk < chunks; ++chunk) {
      Value state_dict = Value::ordered_dict();
      for (const RankSlice& slice : slices_) {
        if (slice.chunk == chunk) state_dict.set(slice.key, archive.add(slice.weight));
      }
      const Value extras = attached(extras_of(chunk));
      for (const auto& [key, value] : extras.entries()) state_dict.set(key, value);
      root.set(chunks == 1 ? "model" : fmt::format("model{}", chunk), state_dict);
    }
    Value optimizers = Value::list();
    for (const auto& [chain, slices] : chains_) {
      Value optimizer = attached(job_->groups.state_dict(chain));
      if (!job_->groups.is_distributed) add_plain_state(optimizer, chain, slices, archive);
      optimizers.push_back(optimizer);
    }
    if (!optimizers.empty()) root.set("optimizer", chains_.size() == 1 ? optimizers.item(0) : optimizers);
    if (!job_->checkpoint.shard_state.empty())
      root.set("rng_state", attached(job_->checkpoint.shard_state[index_].at("rng_state")));
    return archive.write(root);
  }

  [[nodiscard]] FileContent flat_file() const {
    TorchWriter archive;
    Value optimizers = Value::list();
    for (const auto& [chain, slices] : chains_) {
      // Only the first expert-parallel rank saves what all have.
      optimizers.push_back(chain == Chain::dense && rank_.ep != 0 ? Value() : coalesced(slices, archive));
    }
    return archive.write(chains_.size() == 1 ? optimizers.item(0) : optimizers);
  }

 private:
  [[nodiscard]] const Args& args() const { return job_->distribution.args; }

  [[nodiscard]] Value extras_of(int chunk) const {
    const Distribution& distribution = job_->distribution;
    Value extras = Value::dict();
    for (const auto& [key, value] : job_->extras.entries()) {
      const Name name = Name::parse(key.as_text());
      const Distribution::Place place = distribution.place_of(name).value_or(Distribution::Place());
      if (place.stage != rank_.stage || place.chunk != chunk ||
          (name.expert && distribution.ep_rank_of(name) != rank_.ep))
        continue;
      // Grouped experts have one for all, which only Transformer Engine could put together.
      extras.set(distribution.key_of(name, place), name.expert && distribution.scheme.is_grouped() ? Value() : value);
    }
    return extras;
  }

  void add_plain_state(Value& optimizer, Chain chain, const std::vector<RankSlice>& slices,
                       TorchWriter& archive) const {
    Value inner = inner_state_dict(optimizer);
    Value state = Value::dict();
    Value masters = Value::list();
    int64_t id = 0;
    for (const auto& group : job_->groups.of(chain)) {
      Value ids = Value::list();
      Value own_masters = Value::list();
      for (const RankSlice& slice : slices) {
        if (job_->groups.group_of(slice.weight) != group.first) continue;
        Value slots = Value::dict();
        if (const Tensor* step = job_->groups.own_step()) slots.set("step", archive.add(*step));
        for (const Tensor& slot : slice.slots) {
          if (slot.slot == master_slot) {
            own_masters.push_back(archive.add(slot));
          } else {
            slots.set(slot.slot, archive.add(slot));
          }
        }
        if (!slots.empty()) state.set(id, slots);
        ids.push_back(id++);
      }
      Value(inner.at("param_groups").item(masters.items().size())).set("params", ids);
      masters.push_back(own_masters);
    }
    inner.set("state", state);
    if (job_->groups.has_masters) optimizer.set("fp32_from_fp16_params", masters);
  }

  [[nodiscard]] Value coalesced(const std::vector<RankSlice>& slices, TorchWriter& archive) const {
    Value saved = Value::dict({{"buckets_coalesced", true}});
    for (const Buffer& buffer : buffers_of(slices, rank_.stage, args())) {
      Value flats = Value::dict();
      for (const char* slot : flat_slots) flats.set(slot, add_flat(archive, buffer, slices, slot));
      flats.set("numel_unpadded", length_of(buffer));
      saved.set(saved.entries().size() - 1, Value::dict({{dtypes_of(slices, args(), job_->has_text_keys()), flats}}));
    }
    return saved;
  }

  std::shared_ptr<const Job> job_;
  int index_;
  Rank rank_;
  std::vector<RankSlice> slices_;
  std::vector<std::pair<Chain, std::vector<RankSlice>>> chains_;
};

}  // namespace

void add_legacy_files(Layout& layout, const std::shared_ptr<const Job>& job) {
  const Args& args = job->distribution.args;
  if (job->has_optimizer()) job->distribution.require_order("--layout dist");
  const bool is_grouped = job->distribution.scheme.is_grouped() && !args.get("num_experts").is_none();
  if (is_grouped && (!args.has_fused_norms() || args.is_set("moe_use_legacy_grouped_gemm")))
    throw usage_error(
        "the job packs its experts into one tensor, which reshard does not write; use --layout dist, or --grouped-gemm "
        "no");
  if (is_grouped && !args.get("fp8").is_none()) layout.notes.dropped("the FP8 scales of grouped experts");
  for (int i = 0; i < job->grid.size(); ++i) {
    const auto files = std::make_shared<const RankFiles>(job, i);
    const std::string folder = join_path(layout.folder, job->grid.folder_of(job->grid.rank_at(i)));
    layout.files.push_back(
        {join_path(folder, rank_file_name), [files] { return files->rank_file(); }, std::nullopt, true});
    if (job->has_optimizer() && job->groups.is_distributed)
      layout.files.push_back({join_path(folder, flat_file_name), [files] { return files->flat_file(); }});
  }
}

}  // namespace reshard::megatron
