#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "formats/megatron/job.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/nemo.hpp"
#include "formats/megatron/run_files.hpp"
#include "storage/path.hpp"

namespace reshard::megatron {
namespace {

bool has_extra_state(const Name& name, const Job& job) {
  if (!name.rest.ends_with(".weight")) return false;
  if (name.rest == output_name) return job.distribution.args.is_hybrid();
  if (name.rest.starts_with("linear_") || contains(name.rest, ".linear_") ||
      matches_glob("?(*.)@(eh|in|out|fc?_latent)_proj.weight", name.rest))
    return true;
  // Transformer Engine's norms have one, unless they are part of a linear layer.
  return job.distribution.args.has_fused_norms() && name.rest.ends_with("norm.weight") &&
         !name.rest.starts_with("mixer.") && job.distribution.scheme.in_job(name).rest == name.rest;
}

}  // namespace

Job::Job(const Checkpoint& prepared, const Target& target)
    : checkpoint(prepared),
      catalog(target.catalog),
      distribution(prepared, target.rules),
      groups(prepared, grid, target.catalog),
      iteration(prepared.native.get("release") == true ? std::nullopt : prepared.step),
      extras(prepared.main().extras.shallow_copy()) {
  for (const Distribution::Entry& entry : distribution.entries()) {
    if (!has_extra_state(entry.name, *this)) continue;
    const std::string key = entry.tensor->name.substr(0, entry.tensor->name.rfind('.')) + "._extra_state";
    if (!extras.has(key)) extras.set(key, {});
  }
}

Value Job::common() const {
  Value root = Value::dict({{"args", instance_of(Value::global("argparse", "Namespace"), distribution.args.all)},
                            {"checkpoint_version", 3.0},
                            {"iteration", iteration.value_or(0)}});
  for (const auto& [key, value] : checkpoint.state.entries()) {
    if (key != "grad_scaler" && key != "args") root.set(key, value);
  }
  return checkpoint.native.get("has_args") == false ? root.without({"args"}) : root;
}

bool Job::has_text_keys() const {
  const Value version = checkpoint.state.get("checkpoint_version");
  return version.is_number() && version.as_number() >= 3.1;
}

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  const auto job = std::make_shared<const Job>(checkpoint, target);
  const Value& form = checkpoint.native.at("layout");
  if (form == "nemo") {
    Layout layout{.claims = {"weights/__*.distcp", "weights/.metadata", "weights/common.pt", "weights/metadata.json"},
                  .shards = job->grid.size()};
    add_dist_files(layout, nemo_weights, job);
    add_nemo_context(layout, checkpoint);
    return layout;
  }
  const std::string folder = job->iteration ? fmt::format("iter_{:07}", *job->iteration) : "release";
  Layout layout{.folder = folder,
                .pointers = {{std::string(tracker_name), job->iteration ? std::to_string(*job->iteration) : folder}},
                .shards = job->grid.size()};
  for (const char* glob :
       {"mp_rank_*/*.pt", "__*.distcp", ".metadata", "common.pt", "metadata.json", "run_config.yaml", "train_state.pt"})
    layout.claims.push_back(join_path(folder, glob));
  if (form == "legacy") {
    add_legacy_files(layout, job);
  } else if (form == "fsdp") {
    add_fsdp_files(layout, job);
  } else {
    add_dist_files(layout, folder, job);
  }
  add_run_files(layout, *job, target.catalog);
  return layout;
}

}  // namespace reshard::megatron
