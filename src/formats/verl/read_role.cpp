#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/ties.hpp"
#include "formats/verl/flat_optimizer.hpp"
#include "formats/verl/role.hpp"
#include "pytorch/joined_tree.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/row_shards.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/state_dict_reader.hpp"
#include "storage/path.hpp"

namespace reshard::verl {
namespace {

ShardSplit all_in_common(const Value& root) { return {root, {}}; }

class RoleReader {
 public:
  RoleReader(Source& source, std::string folder) : source_(source), folder_(std::move(folder)) {
    role_.native = Value::dict({{"config", read_config()}});
    role_.shards = world_size();
  }

  Checkpoint read(const ReadOptions& options) {
    const SourceFiles model = files_of("model");
    if (model.empty())
      throw input_error("lacks '{}'; the optimizer cannot be read without the model",
                        files_of_kind(folder_, "model", role_.shards).of(0));
    read_model(model);
    if (options.parts == Parts::model) return std::move(role_);
    if (const SourceFiles files = files_of("optim"); !files.empty()) read_optimizer(files, options);
    if (const SourceFiles files = files_of("extra_state"); !files.empty()) read_extra_state(files);
    return std::move(role_);
  }

 private:
  Value read_config() {
    const SourceFile* file = source_.find(join_path(folder_, config_name));
    return file == nullptr ? Value() : blame(file->path, [&] { return parse_json(source_.read(*file)).without({}); });
  }

  int world_size() {
    std::set<int64_t> sizes;
    for (const SourceFile* file : source_.files(folder_)) {
      if (matches_glob(rank_files, base_name(file->name)))
        sizes.insert(take_numbers(base_name(file->name)).second.front());
    }
    const Value recorded = role_.native.at("config").get("world_size");
    if (sizes.size() > 1)
      throw input_error("has files of two saves, for the world sizes {} and {}; remove those that you do not want",
                        *sizes.begin(), *sizes.rbegin());
    if (sizes.empty() || *sizes.begin() < 1 || *sizes.begin() > INT32_MAX ||
        (recorded.is_integer() && recorded != *sizes.begin()))
      throw input_error("expected files such as '{}', found {}",
                        files_of_kind(folder_, "model", recorded.is_integer() ? recorded.as_integer() : 1).of(0),
                        sizes.empty() ? "none" : "those for " + counted(*sizes.begin(), "rank"));
    return static_cast<int>(*sizes.begin());
  }

  /// Those of all ranks, or none.
  SourceFiles files_of(std::string_view kind) {
    const RankedName name = files_of_kind(folder_, kind, role_.shards);
    if (files_named(source_, name).empty()) return {};
    for (int rank = 0; rank < role_.shards; ++rank) {
      if (source_.find(name.of(rank)) == nullptr)
        throw input_error(
            "lacks '{}'; each node saves its own ranks' files, so run on all nodes or name the folders of all{}",
            name.of(rank), kind == "model" ? "" : "; --only model reads the weights without it");
    }
    return files_of_all_ranks(source_, name, role_.shards);
  }

  void read_model(const SourceFiles& files) {
    const TorchArchive first = read_without_shard_lists(source_, *files.front());
    const bool is_plain = !has_distributed_tensors(first.root);
    if (!is_state_dict(first.root) || (is_plain && files.size() > 1))
      throw file_error(files.front()->path, "expected a state dict of DTensors, found {}", describe(first.root));
    const TensorTree tree = join_shards({source_, read_shard_archives(source_, files, all_in_common), all_in_common});
    role_.native.set("model_keys", StateDictReader{role_, tree, source_.catalog(), {}}.take_model(tree.root));
    role_.native.set("model", sharding_of(first));
    role_.native.set("is_plain", is_plain);
    for (const auto& [key, value] : first.root.entries()) {
      if (value.is_tensor() && !is_plain) buffers_.insert(without_wrappers(key.as_text()));
    }
  }

  /// As `model.parameters()` has them. A tied weight may be stored twice.
  [[nodiscard]] std::vector<const Tensor*> parameters() const {
    std::vector<const Tensor*> found;
    for (const Tensor& tensor : role_.main().tensors) {
      const auto is_its_original = [&](const Tensor* other) {
        return other->shape == tensor.shape && family::may_be_tied(other->name, tensor.name) &&
               have_equal_content(*other, tensor, source_.catalog()) == true;
      };
      const bool is_buffer =
          buffers_.contains(tensor.name) || is_known_buffer(tensor.name) || is_integral(tensor.dtype);
      const bool may_be_head = !contains(tensor.name, ".layers.");
      if (!is_buffer && tensor.tied_to.empty() && !(may_be_head && std::ranges::any_of(found, is_its_original)))
        found.push_back(&tensor);
    }
    return found;
  }

  void read_optimizer(const SourceFiles& files, ReadOptions options) {
    const TorchArchive first = read_without_shard_lists(source_, *files.front());
    if (!is_optimizer_state_dict(first.root))
      throw file_error(files.front()->path, "expected an optimizer's state dict, found {}", describe(first.root));
    const bool has_dtensors = has_distributed_tensors(first.root);
    if (!has_dtensors && role_.native.at("config").get("FSDP_version") != 2) {
      const int group = group_size_for(role_.native.at("model"), role_.shards, std::nullopt);
      role_.native.set("flat", read_flat_optimizer(source_, files, parameters(), group, role_));
      return;
    }
    if (const std::vector<const Tensor*> in_order = parameters(); options.optimizer_names.empty()) {
      const SavedOptimizer saved = blame(files.front()->path, [&] { return SavedOptimizer(first.root); });
      for (size_t i = 0; saved.groups.size() == 1 && saved.parameters.size() == in_order.size() && i < in_order.size();
           ++i)
        options.optimizer_names.push_back(in_order[i]->name);
    }
    const TensorTree tree = join_shards({source_, read_shard_archives(source_, files, all_in_common), all_in_common});
    role_.native.set("optimizer_keys",
                     StateDictReader{role_, tree, source_.catalog(), {}}.take_optimizer(tree.root, options));
    role_.native.set("optimizer", has_dtensors ? sharding_of(first) : role_.native.at("model"));
  }

  void read_extra_state(const SourceFiles& files) {
    const auto split = [](const Value& root) {
      return ShardSplit{Value::dict({{"lr_scheduler", root.at("lr_scheduler")}}),
                        Value::dict({{"state", root.without({"lr_scheduler"})}})};
    };
    const ShardSet shards(source_, read_shard_archives(source_, files, split), split);
    role_.state = shards.attach_common(role_, shards.common());
    for (size_t rank = 0; rank < files.size(); ++rank)
      role_.shard_state.push_back(shards.attach_own(role_, rank, shards.own(rank).at("state")));
    role_.native.set("has_extra_state", true);
  }

  Source& source_;
  std::string folder_;
  Checkpoint role_;
  std::set<std::string> buffers_;
};

}  // namespace

RankedName files_of_kind(const std::string& folder, std::string_view kind, int64_t world) {
  return {join_path(folder, fmt::format("{}_world_size_{}_rank_", kind, world)), ".pt"};
}

bool is_role(Source& source, const std::string& folder) {
  return std::ranges::any_of(source.files(folder),
                             [](const SourceFile* file) { return matches_glob(rank_files, base_name(file->name)); });
}

Checkpoint read_role(Source& source, const std::string& folder, const ReadOptions& options) {
  return RoleReader(source, folder).read(options);
}

}  // namespace reshard::verl
