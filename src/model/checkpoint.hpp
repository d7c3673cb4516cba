/// The one model that every format is read into and written from. It describes data, and holds almost none.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/hash_index.hpp"
#include "model/note.hpp"
#include "model/tensor.hpp"
#include "model/value.hpp"

namespace reshard {

enum class Parts : std::uint8_t { all, model, optimizer };

struct ParameterGroup {
  Value options;  ///< The group's dict: `lr`, `betas` and so on. Its `params` entry only marks the place of the list.
  std::vector<std::string> parameters;
};

/// Where a further model or optimizer was found in the checkpoint's `state`. That keeps it as it was saved, until
/// `fold_into_state` stores it there again.
struct StatePlace {
  std::vector<Value> path;  ///< Empty for the main model and its first optimizer, which every format has a place for.
  Value keys;               ///< From name to key, where those differ.
  uint64_t hash = 0;        ///< Of its tensors as they were found.
};

struct Optimizer {
  enum class Naming : std::uint8_t {
    known,      ///< The names are the model's own.
    ids,        ///< The files do not tell which parameter is which, so each is named by its number.
    tentative,  ///< One of several matches that fit. Good for resharding in the source's arrangement, and no more.
  };

  std::vector<ParameterGroup> groups;
  std::vector<Tensor> tensors;
  Value other_slots = Value::dict();  ///< parameter -> {slot: value}, for state that is neither tensor nor number.
  Value other_keys = Value::dict();   ///< What its state dict has beside `state` and `param_groups`.
  Naming naming = Naming::known;
  StatePlace place;
  /// Why the files' optimizer, which is sound, could not be read. The rest is then empty, and only the model can be
  /// had.
  std::string unsupported;

  [[nodiscard]] bool empty() const { return groups.empty() && tensors.empty(); }
};

/// One model with its optimizers.
struct Part {
  std::vector<Tensor> tensors;   ///< Parameters and buffers, in state-dict order, under every name they have.
  Value extras = Value::dict();  ///< The state dict's entries that are not tensors, and its `_metadata`.
  /// Where the tensors are master weights: the copies in the training dtype that were saved beside them.
  std::vector<Tensor> working_copies;
  std::vector<Optimizer> optimizers = std::vector<Optimizer>(1);  ///< The first is always there, and may be empty.
  StatePlace place;

  [[nodiscard]] Optimizer& optimizer() { return optimizers.front(); }
  [[nodiscard]] const Optimizer& optimizer() const { return optimizers.front(); }
};

/// What other code needs to know of a format's `native`. That format fills it in.
struct NativeFacts {
  Value model_settings;        ///< The framework's own description of the model, such as Megatron's `args`.
  Value rank_grid;             ///< The shape that `shard_state` counts through, if the ranks form a grid.
  std::string wrapper_prefix;  ///< Of the model's names, where the trainer has wrapped a model of transformers.
  bool is_hashed = true;       ///< Fingerprints leave `native` out where a release read the same source without one.
  std::string rotary;          ///< For a Llama of MaxText's, the order of its rotary rows, if that is recorded.
};

/// A file that travels unchanged, such as `config.json`.
struct SideFile {
  Tensor content;                ///< Its bytes, named as the file is.
  std::optional<int> shard;      ///< Set if it belongs to one training process, as `rng_state_3.pth` does.
  bool describes_model = false;  ///< Such as a tokenizer, as opposed to the state of the training.
  bool is_other = false;         ///< It is not known by its name, and goes along because it lay in a model folder.
};

struct Checkpoint {
  std::string format;
  int shards = 1;
  std::optional<int64_t> step;
  std::optional<DType> training_dtype;  ///< What the job computed in, where the files say so.

  /// The first is the main one, which `--model-key` picks. Others are an average of it, a critic or the like.
  std::vector<Part> parts = std::vector<Part>(1);

  Value state = Value::dict();     ///< Everything else: scheduler, counters, configuration, unknown objects.
  std::vector<Value> shard_state;  ///< One dict per shard, for state that rightly differs between them (RNG). Or none.
  std::vector<Tensor> attached;    ///< The tensors that all the trees above refer to.
  std::vector<SideFile> side_files;

  /// A format's own account of its arrangement, or None. It holds no file offsets and fits any world size.
  /// It outlives a consolidation, so it has a `format` and a `version` of its own.
  Value native;
  NativeFacts facts;
  Notes notes;

  [[nodiscard]] Part& main() { return parts.front(); }
  [[nodiscard]] const Part& main() const { return parts.front(); }
  /// Leaves the further models and optimizers to `state` alone.
  void forget_further_parts();
  /// Empties `state`, and so loses those too.
  void drop_state();
  [[nodiscard]] bool has_further_parts() const { return parts.size() > 1 || main().optimizers.size() > 1; }

  /// `native`, if it is that format's. Throws if it has a later version than `version`.
  [[nodiscard]] const Value* native_of(std::string_view native_format, int64_t version) const;

  /// Takes a tree whose tensors are given by `tensor_at`, and returns one that refers to `attached`.
  [[nodiscard]] Value attach(const Value& tree, const std::function<Tensor(size_t)>& tensor_at);

  /// Whether `tensor` is an element of `attached`, and so no part of the model or the optimizer.
  [[nodiscard]] bool is_attached(const Tensor& tensor) const;

  [[nodiscard]] const SideFile* side_file(std::string_view name) const;
  /// The content of a side file, if there is one and it is small enough to lie in memory.
  [[nodiscard]] std::optional<std::string_view> side_text(std::string_view name, const Catalog& catalog) const;

  /// Calls `visitor` on the tensors of the main model, its first optimizer, the state and the side files.
  void for_each_tensor(const std::function<void(const Tensor&)>& visitor) const;
};

/// Reads and compares two tensors of one shape and dtype. Null where no data may be read.
using AreEqual = std::function<bool(const Tensor&, const Tensor&)>;

/// Gives a fate to the records of tensors that a reader does not hand on.
void set_aside(const Tensor& tensor, Fate fate, Catalog& catalog);
void set_aside(const Value& tree, const std::vector<Tensor>& tensors, Fate fate, Catalog& catalog);

/// For each tensor of a tree, the dotted keys that lead to it.
[[nodiscard]] std::map<size_t, std::string> paths_of_tensors(const Value& tree, const std::string& root = "");

/// Tensors by key. It points into the vector that it was made from.
class TensorIndex {
 public:
  /// Throws if two tensors have one key.
  explicit TensorIndex(const std::vector<Tensor>& tensors);

  [[nodiscard]] const Tensor* find(const std::string& key) const;

 private:
  const Tensor* tensors_;
  HashIndex by_key_;
};

/// The slots of each parameter, in their order. It points into the optimizer.
[[nodiscard]] std::unordered_map<std::string, std::vector<const Tensor*>> slots_by_parameter(
    const Optimizer& optimizer);

/// Whether a slot has a value for each element of its parameter, as a moment does and a step count does not.
[[nodiscard]] bool is_per_element(const Tensor& slot, const Dims& parameter_shape);

/// The checkpoint's `state`, with that of one shard added if it has any.
[[nodiscard]] Value state_of_shard(const Checkpoint& checkpoint, int64_t shard);

[[nodiscard]] int64_t size_bytes(const std::vector<Tensor>& tensors);

/// That of most floating values. A model may keep some tensors in float32.
[[nodiscard]] std::optional<DType> main_dtype(const std::vector<Tensor>& model);

/// Gives the further names of each tied weight the values that its first name has now.
void renew_ties(std::vector<Tensor>& model);

}  // namespace reshard
