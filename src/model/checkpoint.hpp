/// The one model that every format is read into and written from. It describes data, and holds almost none.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "model/note.hpp"
#include "model/tensor.hpp"
#include "model/value.hpp"

namespace reshard {

enum class Parts : std::uint8_t { all, model, optimizer };

struct ParameterGroup {
  Value options;  ///< The group's dict: `lr`, `betas` and so on. Its `params` entry only marks the place of the list.
  std::vector<std::string> parameters;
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

  [[nodiscard]] bool empty() const { return groups.empty() && tensors.empty(); }
};

/// A file that travels unchanged, such as `config.json`.
struct SideFile {
  Tensor content;                ///< Its bytes, named as the file is.
  std::optional<int> shard;      ///< Set if it belongs to one training process, as `rng_state_3.pth` does.
  bool describes_model = false;  ///< Such as a tokenizer, as opposed to the state of the training.
};

struct Checkpoint {
  std::string format;
  int shards = 1;
  std::optional<int64_t> step;
  std::optional<DType> training_dtype;  ///< What the job computed in, where the files say so.

  std::vector<Tensor> model;           ///< Parameters and buffers, in state-dict order, under every name they have.
  Value model_extras = Value::dict();  ///< The state dict's entries that are not tensors, and its `_metadata`.
  Optimizer optimizer;
  /// Where the model's values are master weights: the copies in the training dtype that were saved beside them.
  std::vector<Tensor> working_copies;

  /// The names of the tensors whose last rows are padding, and so depend on the number of ranks.
  std::vector<std::string> padded;

  Value state = Value::dict();     ///< Everything else: scheduler, counters, configuration, unknown objects.
  std::vector<Value> shard_state;  ///< One dict per shard, for state that rightly differs between them (RNG). Or none.
  std::vector<Tensor> attached;    ///< The tensors that all the trees above refer to.
  std::vector<SideFile> side_files;

  /// A format's own account of its arrangement, or None. It holds no file offsets and fits any world size.
  /// It outlives a consolidation, so it has a `format` and a `version` of its own.
  Value native;
  Notes notes;
  std::map<std::string, std::string> rule_by_name;  ///< The split rules that made each tensor, for people.

  /// `native`, if it is that format's. Throws if it has a later version than `version`.
  [[nodiscard]] const Value* native_of(std::string_view native_format, int64_t version) const;

  /// Takes a tree whose tensors are given by `tensor_at`, and returns one that refers to `attached`.
  [[nodiscard]] Value attach(const Value& tree, const std::function<Tensor(size_t)>& tensor_at);

  /// Whether `tensor` is an element of `attached`, and so no part of the model or the optimizer.
  [[nodiscard]] bool is_attached(const Tensor& tensor) const;

  [[nodiscard]] const SideFile* side_file(std::string_view name) const;
  /// The content of a side file, if there is one and it is small enough to lie in memory.
  [[nodiscard]] std::optional<std::string_view> side_text(std::string_view name, const Catalog& catalog) const;

  /// Calls `visitor` on the tensors of the model, the optimizer, the state and the side files.
  void for_each_tensor(const std::function<void(const Tensor&)>& visitor) const;
};

/// Tensors by key. It points into the vector that it was made from.
class TensorIndex {
 public:
  /// Throws if two tensors have one key.
  explicit TensorIndex(const std::vector<Tensor>& tensors);

  [[nodiscard]] const Tensor* find(const std::string& key) const;

 private:
  std::unordered_map<std::string, const Tensor*> by_key_;
};

/// The slots of each parameter, in their order. It points into the optimizer.
[[nodiscard]] std::unordered_map<std::string, std::vector<const Tensor*>> slots_by_parameter(
    const Optimizer& optimizer);

/// Whether a slot has a value for each element of its parameter, as a moment does and a step count does not.
[[nodiscard]] bool is_per_element(const Tensor& slot, const Dims& parameter_shape);

/// The checkpoint's `state`, with that of one shard added if it has any.
[[nodiscard]] Value state_of_shard(const Checkpoint& checkpoint, int64_t shard);

[[nodiscard]] int64_t size_bytes(const std::vector<Tensor>& tensors);

}  // namespace reshard
