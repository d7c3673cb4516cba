#include "formats/megatron/slices.hpp"

#include <algorithm>

#include "formats/megatron/towers.hpp"
#include "pytorch/safetensors_files.hpp"
#include "transform/rules/merge_ranks.hpp"
#include "transform/rules/placement.hpp"

namespace reshard::megatron {

const Tensor& RankSlice::slot(std::string_view name) const {
  const auto found = std::ranges::find(slots, name, &Tensor::slot);
  if (found != slots.end()) return *found;
  throw input_error("'{}' has no {}, which Megatron's optimizer needs; use --only model", weight.name, name);
}

std::vector<Chain> chains_of(const Grid& grid) {
  return grid.ep > 1 ? std::vector{Chain::dense, Chain::experts} : std::vector{Chain::dense};
}

std::vector<Rank> holders_of(Chain chain, const Grid& grid) {
  const bool is_dense = chain == Chain::dense;
  std::vector<Rank> ranks;
  for (int stage = 0; stage < grid.pp; ++stage) {
    for (int ep = 0; ep < (is_dense ? 1 : grid.ep); ++ep) {
      for (int tp = 0; tp < (is_dense ? grid.tp : grid.etp); ++tp) ranks.push_back({tp, stage, ep});
    }
  }
  return ranks;
}

Distribution::Distribution(const Checkpoint& checkpoint, const Value& own_rules)
    : args(Args::of(checkpoint)),
      grid(args),
      scheme(args, pointers_to(checkpoint.main().tensors), own_rules),
      local_experts_(std::max<int64_t>(args.count("num_experts", 1) / grid.ep, 1)) {
  const std::optional<std::vector<int64_t>> counts = layers_by_chunk(args);
  if (!counts) throw input_error("its args have {} layers, which do not fit its pipeline", args.count("num_layers"));
  chunks_ = static_cast<int>(counts->size()) / grid.pp;
  for (int i = 0; i < std::ssize(*counts); ++i)
    layers_.insert(layers_.end(), (*counts)[i], {i % grid.pp, i / grid.pp, std::ssize(layers_)});

  std::vector<std::string> names;
  for (const Tensor& tensor : checkpoint.main().tensors) names.push_back(tensor.name);
  const std::optional<std::vector<size_t>> order = scheme.module_order(names);
  has_order_ = order && checkpoint.native.get("stock_order") != false;
  auto slots = slots_by_parameter(checkpoint.main().optimizer());
  for (size_t i = 0; i < names.size(); ++i) {
    const Tensor& tensor = checkpoint.main().tensors[order ? (*order)[i] : i];
    Entry& entry = entries_.emplace_back(
        Entry{&tensor, slots[tensor.first_name()], Name::parse(tensor.name), scheme.rules().find_placing(tensor.name)});
    std::erase_if(entry.slots, [](const Tensor* slot) { return slot->slot == "step"; });
    if ((entry.name.is_of_decoder() && entry.name.layer >= std::ssize(layers_)) ||
        entry.name.expert >= local_experts_ * grid.ep)
      throw input_error("has '{}', beyond the layers or experts of its args", tensor.name);
    if (!entry.name.is_of_mtp() || mtp_) continue;
    const auto chunk = static_cast<int>(chunk_of_mtp(args).value_or(counts->size() - 1));
    mtp_ = Place{chunk % grid.pp, chunk / grid.pp};
  }
  // Those jobs have further parameters, or fuse or cut them in other ways.
  if (has_second_embedding() || args.is_set("mla_down_proj_fusion") || args.count("gtp_weight_remat_size", 1) > 1 ||
      args.count("expert_gtp_weight_remat_size", 1) > 1)
    has_order_ = false;
}

std::optional<Distribution::Place> Distribution::place_of(const Name& name) const {
  if (name.is_of_mtp()) return mtp_;
  if (mtp_ && name.rest.starts_with("decoder.final_")) return layers_.back();
  if (name.layer) return name.layer < std::ssize(layers_) ? std::optional(layers_[*name.layer]) : std::nullopt;
  const Rule* rule = scheme.rules().find_placing(
      is_extra_state(name.rest) ? name.rest.substr(0, name.rest.rfind('.')) + ".weight" : name.rest);
  const Value stage = rule == nullptr ? Value() : rule->stage;
  if (stage == "last") return Place{grid.pp - 1, chunks_ - 1};
  return stage == "first" || grid.pp == 1 ? std::optional(Place()) : std::nullopt;
}

std::vector<Distribution::Place> Distribution::places_of(const Entry& entry) const {
  const std::optional<Place> own = place_of(entry.name);
  if (!own)
    throw input_error(R"(no rule says which stage holds '{}'; give --rules a file whose rule for it has "stage")",
                      entry.tensor->name);
  if (mtp_ && (mtp_->stage != 0 || mtp_->chunk != 0) && is_of_embedding(entry.tensor->name)) return {*own, *mtp_};
  return {*own};
}

int Distribution::ep_rank_of(const Name& name) const {
  return static_cast<int>(name.expert.value_or(0) / local_experts_);
}

std::string Distribution::key_of(Name name, const Place& place) const {
  name = scheme.in_job(name);
  if (name.layer) *name.layer -= place.first_layer;
  if (name.expert) *name.expert %= local_experts_;
  // The module got its new name together with this setting.
  const bool is_older = args.all.has("mtp_loss_scaling_factor") && !args.all.has("mtp_use_repeated_layer");
  const std::string key = name.text(scheme.is_grouped());
  return is_older ? with_older_mtp(key) : key;
}

std::vector<RankSlice> Distribution::slices_of(Rank rank, std::optional<Chain> chain) const {
  const bool is_tied = std::ranges::any_of(entries_, [](const Entry& entry) { return !entry.tensor->tied_to.empty(); });
  std::vector<RankSlice> slices;
  for (const Entry& entry : entries_) {
    const Tensor& whole = *entry.tensor;
    const bool is_expert = entry.name.expert.has_value();
    if ((is_expert && ep_rank_of(entry.name) != rank.ep) || (!whole.tied_to.empty() && grid.pp == 1)) continue;
    if (chain && (chain != chain_of(is_expert, grid) || !is_parameter(whole.name) || is_frozen(whole.name, args)))
      continue;
    const int degree = is_expert ? grid.etp : grid.tp;
    const auto cut = [&](const Tensor& tensor) {
      if (degree == 1) return std::optional(tensor);
      const Rule& rule = entry.rule != nullptr ? *entry.rule : scheme.rules().placing(whole);
      return slice_for_rank(tensor, rule, scheme.rules(), rank.tp % degree, degree);
    };
    for (const Place& place : places_of(entry)) {
      std::optional<Tensor> weight = place.stage == rank.stage ? cut(whole) : std::nullopt;
      if (!weight) continue;
      RankSlice& slice = slices.emplace_back(RankSlice{key_of(entry.name, place), place.chunk, std::move(*weight)});
      for (const Tensor* slot : entry.slots) slice.slots.push_back(cut(*slot).value_or(*slot));
      slice.is_expert = is_expert;
      slice.is_shared = (is_tied || mtp_) && grid.pp > 1 && whole.first_name() == embedding_name;
    }
  }
  std::ranges::stable_sort(slices, {}, &RankSlice::chunk);
  return slices;
}

bool Distribution::has_second_embedding() const { return mtp_ && grid.pp > 1 && !args.is_set(untie_key); }

void Distribution::require_order(std::string_view remedy) const {
  if (has_order_) return;
  if (has_second_embedding())
    throw input_error(
        "has tied embeddings and multi-token prediction, with which this layout of the optimizer's state is "
        "unsupported over pipeline stages; use --pp 1, or --only model");
  throw input_error(
      "its modules are not those of Megatron's GPT, or not in that order, so reshard cannot match unnamed optimizer "
      "state to the parameters; use {}",
      remedy);
}

void join_slices(const std::vector<std::vector<RankSlice>>& by_rank, const Grid& grid, const Scheme& scheme,
                 Catalog& catalog, Checkpoint& checkpoint) {
  for (const bool experts : {false, true}) {
    std::vector<Checkpoint> ranks(std::min<size_t>(by_rank.size(), experts ? grid.etp : grid.tp));
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      for (const RankSlice& slice : by_rank[rank]) {
        if (slice.is_expert != experts) continue;
        ranks[rank].main().tensors.push_back(slice.weight);
        for (const Tensor& slot : slice.slots)
          ranks[rank].main().optimizer().tensors.emplace_back(slot).name = slice.weight.name;
      }
    }
    Checkpoint whole = merge_ranks(std::move(ranks), scheme.rules(), Parts::all, catalog);
    if (const std::string& why = whole.main().optimizer().unsupported; !why.empty())
      throw input_error("{}; --only model reads the weights", why);
    std::ranges::move(whole.main().tensors, std::back_inserter(checkpoint.main().tensors));
    std::ranges::move(whole.main().optimizer().tensors, std::back_inserter(checkpoint.main().optimizer().tensors));
    checkpoint.notes.add(whole.notes);
  }
}

}  // namespace reshard::megatron
