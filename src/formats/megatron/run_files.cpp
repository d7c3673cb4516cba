#include "formats/megatron/run_files.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "codec/torch_writer.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/run_config.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard::megatron {
namespace {

constexpr std::string_view train_state_name = "train_state.pt";
constexpr std::string_view tokenizer_folder = "tokenizer";

/// The file is a dict of scalar tensors.
Value counts_in(Source& source, const SourceFile& file) {
  const TensorTree tree = read_tree(source, file);
  Catalog& catalog = source.catalog();
  set_aside(tree.root, tree.tensors, Fate::used, catalog);
  return blame(file.path, [&] {
    Value counts = Value::dict();
    for (const auto& [key, value] : tree.root.entries()) {
      Tensor tensor = tree.tensors.at(value.as_tensor());
      const std::optional<double> number = tensor.number(catalog);
      const auto bytes = tensor.count() == 1 ? catalog.bytes_of(tensor.pieces.front().record) : std::nullopt;
      if (tensor.dtype == DType::boolean && bytes) {
        counts.set(key, bytes->at(tensor.pieces.front().offset_bytes) != 0);
      } else if (number) {
        counts.set(key, is_integral(tensor.dtype) ? Value(std::llround(*number)) : Value(*number));
      } else {
        throw input_error("expected a number for {}, found a tensor of shape {}; restore this file", describe(key),
                          to_string(tensor.shape));
      }
    }
    std::ignore = counts.at("step").as_integer();
    return counts;
  });
}

/// The bytes of such a file.
std::string file_of_counts(const Value& counts, Catalog& catalog) {
  std::deque<Tensor> tensors;
  TorchWriter archive;
  Value root = Value::dict();
  for (const auto& [key, value] : counts.entries()) {
    tensors.push_back(value.is_number()
                          ? tensor_of_number(value, catalog)
                          : Tensor::of("", View::dense(catalog.add_bytes(std::string(1, value.as_bool() ? 1 : 0)), 0,
                                                       DType::boolean, {})));
    root.set(key, archive.add(tensors.back()));
  }
  return archive.bytes_of(root, catalog);
}

std::string train_state_of(const Job& job, Catalog& catalog) {
  const Value& saved = job.checkpoint.native.at("train_state");
  Value counts = saved.at("counts").shallow_copy();
  const auto update = [&](const char* key, const Value& value) {
    if (counts.has(key) && value.is_number())
      counts.set(key, counts.at(key).is_integer() ? Value(std::llround(value.as_number())) : Value(value.as_number()));
  };
  update("step", job.iteration.value_or(0));
  if (counts.has("release")) counts.set("release", !job.iteration);
  for (const char* key : sample_counters) update(key, job.distribution.args.get(key));
  if (counts.at("step") != saved.at("counts").at("step"))
    update("floating_point_operations_so_far", job.checkpoint.state.get("num_floating_point_operations_so_far"));
  return counts == saved.at("counts") ? saved.at("file").as_bytes() : file_of_counts(counts, catalog);
}

}  // namespace

std::string latest_folder(Source& source, const std::string& tracked_folder) {
  const SourceFile* file = source.find(std::string(latest_state_name));
  if (file == nullptr || tracked_folder == "release") return tracked_folder;
  std::string named = fmt::format("iter_{:07}", counts_in(source, *file).at("step").as_integer());
  if (named != tracked_folder && !tracked_folder.empty())
    throw file_error(file->path, "names '{}', but {} names '{}'; name the folder of the iteration that you want", named,
                     tracker_name, tracked_folder);
  return named;
}

void take_run_files(Checkpoint& checkpoint, Source& source, const std::string& folder) {
  if (const SourceFile* file = source.find(join_path(folder, run_config_name))) {
    const std::string text = source.read(*file);
    blame(file->path, [&] { std::ignore = args_of_config(text); });
    checkpoint.native.set("run_config", Value::bytes(text));
  }
  const SourceFile* own = source.find(join_path(folder, train_state_name));
  if (const SourceFile* file =
          own != nullptr || !folder.starts_with("iter_") ? own : source.find(std::string(latest_state_name))) {
    const Value counts = counts_in(source, *file);
    const Value iteration = checkpoint.state.get("iteration");
    if (iteration.is_integer() && iteration != counts.at("step"))
      throw file_error(file->path, "is of step {}, but the tensors are of step {}; is it from another save?",
                       describe(counts.at("step")), describe(iteration));
    checkpoint.native.set("train_state", Value::dict({{"counts", counts}, {"file", Value::bytes(source.read(*file))}}));
    checkpoint.state.set("iteration", counts.at("step"));
    for (const char* key : sample_counters) {
      if (counts.has(key)) checkpoint.state.set(key, counts.at(key));
    }
  }
  if (std::ranges::count(source.folders(), "energon") != 0)
    checkpoint.notes.dropped(
        "the data loader's state in 'energon/', so the data restarts; at the same data-parallel size, "
        "dataset.dataloader_load can name that folder");
  const std::string inner = join_path(folder, tokenizer_folder);
  if (std::ranges::count(source.folders(folder), inner) == 0) return;
  Value names = Value::list();
  for (const SourceFile* file : source.files(inner)) {
    add_side_file(checkpoint, source, *file, base_name(file->name));
    names.push_back(base_name(file->name));
  }
  checkpoint.native.set("tokenizer_files", names);
}

void add_run_files(Layout& layout, const Job& job, Catalog& catalog) {
  const Value& native = job.checkpoint.native;
  if (native.has("run_config"))
    layout.files.push_back(
        file_of_bytes(join_path(layout.folder, run_config_name),
                      config_for_new_job(native.at("run_config").as_bytes(), job.distribution.args)));
  if (native.has("train_state")) {
    const std::string bytes = train_state_of(job, catalog);
    layout.files.push_back(file_of_bytes(join_path(layout.folder, train_state_name), bytes));
    if (job.iteration) layout.pointers.push_back({std::string(latest_state_name), bytes});
  }
  for (const SideFile& file : job.checkpoint.side_files) {
    const std::string& name = file.content.name;
    if (!native.has("tokenizer_files") || std::ranges::count(native.at("tokenizer_files").items(), Value(name)) == 0)
      continue;
    layout.files.emplace_back(file_of_tensor(file.content)).name =
        join_path(join_path(layout.folder, tokenizer_folder), name);
    layout.placed_side_files.push_back(name);
  }
}

}  // namespace reshard::megatron
