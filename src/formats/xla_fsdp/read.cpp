#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "formats/xla_fsdp/file_names.hpp"
#include "formats/xla_fsdp/optimizer.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"
#include "pytorch/names.hpp"
#include "storage/path.hpp"

namespace reshard::xla_fsdp {
namespace {

/// TorchAcc saves from above the root unit, so its keys have a prefix that the metadata lacks.
std::string find_outer(const Value& model, const std::vector<Candidate>& candidates) {
  if (candidates.empty()) return "";
  const std::string& first = candidates.front().sharded.key;
  std::string missing = first;
  for (const auto& entry : model.entries()) {
    const std::string& key = entry.first.as_text();
    if (!key.ends_with(first)) continue;
    std::string outer = key.substr(0, key.size() - first.size());
    const auto absent = std::ranges::find_if(
        candidates, [&](const Candidate& candidate) { return !model.has(outer + candidate.sharded.key); });
    if (absent == candidates.end()) return outer;
    missing = absent->sharded.key;
  }
  throw input_error("shard_metadata describes '{}', but the model has no such shard", missing);
}

/// The checksums of a shard in all files; empty if it has none.
std::vector<uint32_t> content_of(const ShardSet& files, const Value& shard, const Catalog& catalog) {
  std::vector<uint32_t> crcs;
  for (size_t rank = 0; rank < files.size(); ++rank)
    crcs.push_back(catalog.records[files.view(rank, shard).record].crc);
  return crcs.front() == 0 ? std::vector<uint32_t>() : crcs;
}

void take_model(Checkpoint& checkpoint, const ShardSet& files, std::vector<Candidate>& candidates,
                const Catalog& catalog) {
  const Value& model = files.common().at("model");
  const std::string outer = find_outer(model, candidates);
  std::unordered_map<std::string, Candidate*> by_key;
  for (Candidate& candidate : candidates) by_key[outer + candidate.sharded.key] = &candidate;
  std::set<std::vector<uint32_t>> contents;

  Value keys = Value::list();
  for (const auto& [text, value] : model.entries()) {
    const std::string& key = text.as_text();
    const std::string name = without_wrappers(key.substr(key.starts_with(outer) ? outer.size() : 0));
    keys.push_back(key);
    if (is_shard_key(key)) {
      if (!by_key.contains(key))
        throw input_error("the model has the shard '{}', which shard_metadata does not describe", key);
      Candidate& candidate = *by_key.at(key);
      std::ranges::move(assemble(files, value, candidate.sharded, ""), std::back_inserter(checkpoint.main().tensors));
      const std::vector<uint32_t> content = content_of(files, value, catalog);
      candidate.repeats = !content.empty() && !contents.insert(content).second;
      candidate.shard_shape = files.view(0, value).shape;
    } else if (value.is_tensor()) {
      checkpoint.main().tensors.push_back(files.replicated(value, name));
    } else {
      checkpoint.main().extras.set(name, files.attach_common(checkpoint, value));
    }
  }
  Value empty_model = model.is_ordered() ? Value::ordered_dict() : Value::dict();
  empty_model.set_attributes(files.attach_common(checkpoint, model.attributes()));
  checkpoint.native.set("outer", outer);
  checkpoint.native.set("model", empty_model);
  checkpoint.native.set("model_keys", keys);
}

/// The multiple is not stored. The default and 1 are what jobs use; failing those, the largest that fits.
Value infer_size_multiple(const std::vector<Candidate>& candidates, int64_t world, bool by_rows) {
  const auto fits = [&](int64_t multiple) {
    return std::ranges::all_of(candidates, [&](const Candidate& candidate) {
      return !candidate.shard_shape ||
             *candidate.shard_shape == candidate.sharded.shard_shape(world, multiple, by_rows);
    });
  };
  if (!by_rows && fits(default_size_multiple)) return default_size_multiple;
  if (fits(1)) return 1;
  constexpr int64_t largest = 65536;
  for (int64_t multiple = largest; multiple > 1; --multiple) {
    if (fits(multiple)) return multiple;
  }
  return {};
}

Value describe_files(const ShardSet& files) {
  std::vector<std::string> names;
  for (size_t rank = 0; rank < files.size(); ++rank) names.push_back(base_name(files.file(rank).name));
  const Value fallback = default_file(files.common().has("model") ? "model" : "optimizer").at("name");
  return Value::dict({{"name", infer_template(names).value_or(fallback)}, {"keys", files.own(0).at("keys")}});
}

/// The optimizer's file may have a key that the model's file has too. If it says something else, both are kept.
void take_optimizer_file_state(Checkpoint& checkpoint, const ShardSet& files) {
  const Value before = checkpoint.state.shallow_copy();
  const Value own_before = checkpoint.shard_state.empty() ? Value() : checkpoint.shard_state.front().shallow_copy();
  files.take_state(checkpoint, "others", [&](const Value& key, const Value& value) -> Value {
    if (!own_before.has(key) && (!before.has(key) || before.at(key) == value)) return key;
    if (is_progress_counter(key.as_text()) && !value.is_tensor()) {
      throw file_error(files.file(0).path, "has {} for {}, but the model's files have {}; is it from another step?",
                       describe(value), describe(key), describe(before.get(key)));
    }
    return "optimizer." + key.as_text();
  });
}

}  // namespace

bool detect(Source& source, const ReadOptions& options) { return has_shard_files(source, options.parts); }

Checkpoint read(Source& source, const ReadOptions& options) {
  const ShardFiles files = open_shard_files(source, options.parts);
  const ShardSet& first = files.model ? *files.model : *files.optimizer;
  const Value& metadata = first.common().at("shard_metadata");
  Checkpoint checkpoint{.shards = static_cast<int>(first.size())};
  checkpoint.native = Value::dict({{"format", format_name},
                                   {"version", native_version},
                                   {"metadata", first.attach_common(checkpoint, metadata)},
                                   {"files", Value::list({describe_files(first)})},
                                   {"outer", ""}});
  std::vector<Candidate> candidates;
  blame(first.file(0).path, [&] {
    for (Sharded& sharded : sharded_parameters(metadata)) candidates.push_back({std::move(sharded)});
    if (files.model) take_model(checkpoint, first, candidates, source.catalog());
    first.take_state(checkpoint, "others");
  });
  if (files.optimizer && options.parts != Parts::model) {
    const ShardSet& optimizer = *files.optimizer;
    blame(optimizer.file(0).path, [&] {
      take_optimizer(checkpoint, source, optimizer, candidates, options);
      if (&optimizer == &first) return;
      take_optimizer_file_state(checkpoint, optimizer);
      checkpoint.native.get("files").push_back(describe_files(optimizer));
    });
  }
  const bool by_rows = std::ranges::any_of(candidates, [](const Candidate& candidate) {
    return candidate.shard_shape && candidate.shard_shape->size() > 1;
  });
  checkpoint.native.set("by_rows", by_rows);
  checkpoint.native.set("size_multiple", infer_size_multiple(candidates, checkpoint.shards, by_rows));
  return checkpoint;
}

const Format format{.name = format_name,
                    .summary = "XLA FSDP shards: pytorch/xla, TorchAcc, Trainer on TPU",
                    .kind = Format::Kind::sharded,
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out, .settings = settings}};

}  // namespace reshard::xla_fsdp
