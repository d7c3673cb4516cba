#include "base/text.hpp"
#include "formats/shared/zero/masters.hpp"
#include "formats/smp/partial_files.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/tensor_tree.hpp"
#include "storage/path.hpp"

namespace reshard::smp {
namespace {

std::string without_module(const std::string& key) { return key.substr(key.starts_with("module.") ? 7 : 0); }

}  // namespace

bool has_sharded_data_parallel(Source& source, const std::string& folder) {
  const SourceFiles models = files_named(source, {join_path(folder, "model_"), ".pt"});
  const auto is_marked = [](const Window& bytes) { return torch_archive_mentions(bytes, "_smp_zero2d"); };
  return !models.empty() && !source.filter({models.front()}, is_marked).empty();
}

Checkpoint read_sharded_data_parallel(Source& source, const std::string& folder) {
  const SourceFiles models = files_named(source, {join_path(folder, "model_"), ".pt"});
  const TensorTree model = read_tree(source, *models.front());
  for (const SourceFile* file : models) source.use(*file);
  const SourceFile* user_file = source.find(join_path(folder, "user_content.pt"));
  const TensorTree user = user_file != nullptr ? read_tree(source, *user_file) : TensorTree();
  if (!user.root.get("param_shapes").is_sequence()) {
    throw input_error(
        "was saved with sharded data parallelism, whose files record no names or shapes; the script must put "
        "'param_shapes' into user_content.pt");
  }
  const int64_t world = model.root.at("shard_size").as_integer();
  const auto split = [](const Value& root) { return ShardSplit{root, Value()}; };
  const ShardSet shards(
      source,
      read_shard_archives(source, files_of_all_ranks(source, {join_path(folder, "optimizer_"), ".pt"}, world), split),
      split);

  Value shapes = Value::list();
  for (const Value& of_group : user.root.at("param_shapes").items()) {
    Value renamed = Value::dict();
    for (const auto& [key, shape] : of_group.entries()) renamed.set(without_module(key.as_text()), shape);
    shapes.push_back(renamed);
  }
  Checkpoint checkpoint{.shards = static_cast<int>(world)};
  checkpoint.native =
      Value::dict({{"stage", 3}, {"world", world}, {"model_file", Value::dict()}, {"module", Value::dict()}});
  zero::Masters masters = zero::read_partitions(shards, shards.common(), shapes, checkpoint, source.catalog());
  checkpoint.native = {};
  std::vector<std::string> lost;
  for (const auto& [key, value] : model.root.at("module").entries()) {
    if (!value.is_tensor()) continue;
    const std::string name = without_module(key.as_text());
    const Tensor& saved = model.tensors.at(value.as_tensor());
    const auto master = masters.extract(name);
    const Value buffers = user.root.get("buffer_names");
    const bool is_buffer =
        buffers.is_sequence()
            ? std::ranges::count(buffers.items(), key) + std::ranges::count(buffers.items(), Value(name)) != 0
            : saved.count() > 1;
    if (master || is_buffer) checkpoint.main().tensors.emplace_back(master ? master.mapped() : saved).name = name;
    if (master || !is_buffer) set_aside(saved, Fate::padding, source.catalog());  // It is a placeholder.
    if (!master && !is_buffer) lost.push_back(name);
  }
  if (!masters.empty())
    throw input_error("'param_shapes' lists {}, which the model lacks", counted(std::ssize(masters), "parameter"));
  if (!lost.empty())
    checkpoint.notes.dropped("{}: the files hold no values for frozen or tied parameters", list_some(lost));
  checkpoint.state.set("user_content", user.attach_to(checkpoint, user.root.without({"param_shapes", "buffer_names"})));
  return checkpoint;
}

}  // namespace reshard::smp
