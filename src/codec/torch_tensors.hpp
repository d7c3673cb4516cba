/// Recognises the calls by which a torch pickle rebuilds its tensors.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "codec/torch_archive.hpp"

namespace reshard {

/// Collects views while a pickle is read. Their records are placeholders until the container says where each lies.
class TensorCollector {
 public:
  struct NamedStorage {
    std::string key;
    RecordId record;
    int64_t size_bytes;
    int64_t item_bytes;
  };

  /// They point at this collector.
  [[nodiscard]] UnpickleHooks hooks();
  [[nodiscard]] const std::vector<NamedStorage>& storages() const { return storages_; }
  [[nodiscard]] const NamedStorage* find(const std::string& key) const;

  void place(const NamedStorage& storage, const Record& record);
  void place(const NamedStorage& storage, std::string_view bytes);
  /// Once every storage is placed. Throws if a view reaches outside its storage.
  [[nodiscard]] StoredViews finish() &&;

 private:
  Value load_storage(const Value& id);
  std::optional<Value> call(const Value& callable, const Value& arguments);
  Value rebuild_view(const Value& arguments, std::optional<DType> dtype, size_t flags_position);
  Value rebuild_from_numpy(const Value& array);
  Value rebuild_subclass(const Value& callable, const Value& arguments);

  StoredViews stored_;
  std::vector<NamedStorage> storages_;
  std::unordered_map<std::string, size_t> by_key_;
  bool last_is_storage_ = false;
};

/// The dtype that a global such as `torch.float32` names.
[[nodiscard]] DType dtype_of_global(const Value& global);

/// Whether `value` is a tensor that has no dense data of its own: sparse, quantised, meta, or a wrapper subclass.
[[nodiscard]] bool is_unsupported_tensor(const Value& value);
/// Says what such a tensor is, and what to do about it.
[[nodiscard]] std::string explain_unsupported_tensor(const Value& value);

/// A NumPy scalar as the Python number that it stands for.
[[nodiscard]] std::optional<Value> number_of_numpy_scalar(const Value& value);

}  // namespace reshard
