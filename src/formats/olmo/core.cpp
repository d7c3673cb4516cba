/// OLMo-core 0.1 lists, for each tensor and file, the ranges of the flattened tensor that the file has, end to end.
/// The optimizer's keys are `state.<name>.__<slot>`, and `param_group<i>` for a group, which is pickled into bytes.
#include <map>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "codec/safetensors.hpp"
#include "formats/olmo/olmo.hpp"
#include "formats/olmo/trainer.hpp"
#include "formats/shared/dcp/folders.hpp"
#include "pytorch/names.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard::olmo {
namespace {

struct RankFile {
  SafetensorsFile header;
  Value groups = Value::dict();  ///< By key.

  auto fields() { return std::tie(header, groups); }
};

struct Folder {
  std::vector<Tensor> tensors;
  Value groups = Value::dict();
  int shards = 0;
};

RankFile read_rank_file(const SourceFile& /*file*/, const Window& bytes) {
  RankFile file{read_safetensors(bytes)};
  for (size_t i = 0; i < file.header.names.size(); ++i) {
    const View& view = file.header.stored.views[i];
    if (view.count() == 0 || !matches_glob("param_group+([0-9])", file.header.names[i])) continue;
    file.groups.set(file.header.names[i], unpickle(bytes.read(view.offset_bytes, view.count(), "a parameter group")));
  }
  return file;
}

/// `spec` is a file's entry for the tensor: in early files only its ranges, or only one range.
void add_part(Tensor& tensor, const Value& spec, const View* view) {
  Value ranges = spec.is_dict() ? spec.get("flattened_offsets") : spec;
  if (ranges.is_none()) {
    const Box box{spec.at("global_offset").as_dims(), spec.at("local_shape").as_dims()};
    if (box.count() != (view == nullptr ? 0 : view->count()))
      throw input_error("lacks the part {} of '{}'", to_string(box.shape), tensor.name);
    if (view != nullptr) tensor.add(View::dense(view->record, view->offset_bytes, view->dtype, box.shape), box.origin);
    return;
  }
  if (!ranges.empty() && ranges.item(0).is_integer()) ranges = Value::list({ranges});
  const int64_t stored = view == nullptr ? 0 : view->count();
  int64_t taken = 0;
  for (const Value& range : ranges.items()) {
    const int64_t first = count_of({range.item(0).as_integer()});
    const int64_t count = count_of({checked_add(range.item(1).as_integer(), -first)});
    if (count != 0 && checked_add(taken, count) <= stored) {
      tensor.add_flat(
          View::dense(view->record, view->offset_bytes + taken * item_bytes(view->dtype), view->dtype, {count}), first);
    }
    taken = checked_add(taken, count);
  }
  if (taken != stored)
    throw input_error("should hold {} elements of '{}', but holds {}; is it another rank's file?", taken, tensor.name,
                      stored);
}

Folder read_folder(Source& source, const std::string& name) {
  const SourceFile* index = source.find(join_path(name, "metadata.json"));
  if (index == nullptr) throw input_error("lacks {}/metadata.json; did the save or the copy finish?", name);
  const RankedName file_name{name + "/rank_", ".safetensors"};
  const SourceFiles files = files_of_all_ranks(source, file_name);
  std::vector<RankFile> contents = source.scan(files, read_rank_file);
  Folder folder{.shards = static_cast<int>(files.size())};
  std::vector<std::unordered_map<std::string, const View*>> views(files.size());
  for (size_t rank = 0; rank < files.size(); ++rank) {
    SafetensorsFile& header = contents[rank].header;
    header.stored.move_into(source.catalog());
    for (size_t i = 0; i < header.names.size(); ++i) views[rank][header.names[i]] = &header.stored.views[i];
    for (const auto& [key, group] : contents[rank].groups.entries()) folder.groups.set(key, group);
  }
  blame(index->path, [&] {
    const Value metadata = parse_json(source.read(*index));
    for (const auto& [key, entry] : metadata.at("tensors").entries()) {
      const auto dtype = find_dtype(&DTypeInfo::safetensors_name, entry.at("dtype").as_text());
      if (!dtype) throw input_error("{} has the unsupported dtype {}", describe(key), describe(entry.at("dtype")));
      Tensor& tensor = folder.tensors.emplace_back(
          Tensor{.name = key.as_text(), .dtype = *dtype, .shape = entry.at("shape").as_dims()});
      const char* per_file = entry.has("shard_spec_per_file") ? "shard_spec_per_file" : "flattened_offsets_per_file";
      for (const auto& part : entry.at(per_file).entries()) {
        const auto rank = static_cast<size_t>(file_name.rank_in(join_path(name, part.first.as_text())).value_or(-1));
        if (rank >= files.size()) throw input_error("lists the file {}, which is missing", describe(part.first));
        blame(files[rank]->path, [&] { add_part(tensor, part.second, views[rank][tensor.name]); });
      }
      tensor.set_replicas_aside();
      tensor.finish();
    }
    for (size_t rank = 0; rank < files.size(); ++rank) {
      for (const std::string& key : contents[rank].header.names) {
        if (!metadata.at("tensors").has(key))
          throw file_error(files[rank]->path, "holds '{}', which metadata.json does not list; is it from another save?",
                           key);
      }
    }
  });
  return folder;
}

void take_optimizer(Folder folder, Optimizer& optimizer) {
  for (Tensor& tensor : folder.tensors) {
    const std::string key = tensor.name;
    const size_t mark = key.rfind(".__");
    if (!key.starts_with("state.") || mark == std::string::npos || mark < 6) continue;
    tensor.name = without_wrappers(key.substr(6, mark - 6));
    tensor.slot = key.substr(mark + 3);
    optimizer.tensors.push_back(std::move(tensor));
  }
  for (size_t i = 0; i < folder.groups.entries().size(); ++i) {
    const Value& group = folder.groups.at(fmt::format("param_group{}", i));
    optimizer.groups.push_back(
        {options_of_group(group).without({"_param_names"}), group.at("_param_names").as_texts()});
    for (std::string& name : optimizer.groups.back().parameters) name = without_wrappers(name);
  }
}

Checkpoint read_dcp_layout(Source& source, const std::string& folder, const ReadOptions& options) {
  Checkpoint checkpoint = dcp::read_folders(source, {folder}, options);
  if (const Value files = take_trainer_files(source, checkpoint); !files.is_none())
    checkpoint.native.set("rank_files", files);
  if (const SourceFile* version = source.find(".metadata.json"))
    add_side_file(checkpoint, source, *version, version->name);
  take_config(source, checkpoint);
  return checkpoint;
}

constexpr const char* dcp_folder = "model_and_optim";

bool detect_core(Source& source, const ReadOptions& /*options*/) {
  return dcp::is_in(source, dcp_folder) || !files_named(source, {"model/rank_", ".safetensors"}).empty();
}

Checkpoint read_core(Source& source, const ReadOptions& options) {
  if (dcp::is_in(source, dcp_folder)) return read_dcp_layout(source, dcp_folder, options);
  Folder model = read_folder(source, "model");
  Checkpoint checkpoint{.shards = model.shards};
  checkpoint.main().tensors = std::move(model.tensors);
  for (Tensor& tensor : checkpoint.main().tensors) tensor.name = without_wrappers(tensor.name);
  if (options.parts != Parts::model) take_optimizer(read_folder(source, "optim"), checkpoint.main().optimizer());
  take_trainer_files(source, checkpoint);
  take_config(source, checkpoint);
  return checkpoint;
}

}  // namespace

const Format core_format{.name = "olmo-core",
                         .summary = "OLMo-core's shards, and OLMo's torch_new",
                         .kind = Format::Kind::sharded,
                         .detect = detect_core,
                         .read = read_core,
                         .nearest = "olmo-legacy"};

}  // namespace reshard::olmo
