/// Describes tensors in the caller's memory as a checkpoint, which is then converted like any other.
#include <algorithm>
#include <cstring>

#include "api/session.hpp"
#include "codec/json.hpp"
#include "commands/writing.hpp"

namespace reshard {
namespace {

/// The tensors' bytes, as if they lay end to end in one file.
class MemoryFile final : public FileReader {
 public:
  /// Returns their offset.
  int64_t add(std::span<const std::byte> bytes) {
    if (!bytes.empty()) parts_[size_] = bytes;
    // The gap keeps the reads of two tensors from being joined.
    return std::exchange(size_, size_ + std::ssize(bytes) + gib);
  }

  void read(int64_t offset, std::span<const std::span<char>> buffers) override {
    const auto& [begin, bytes] = *std::prev(parts_.upper_bound(offset));
    for (const std::span<char> buffer : buffers) {
      ensure(offset - begin + buffer.size() <= bytes.size(), "a read inside one tensor");
      std::memcpy(buffer.data(), bytes.data() + (offset - begin), buffer.size());
      offset += std::ssize(buffer);
    }
  }

 private:
  std::map<int64_t, std::span<const std::byte>> parts_;
  int64_t size_ = 0;
};

DType dtype_named(const std::string& name) {
  if (const auto dtype = find_dtype(&DTypeInfo::name, name)) return *dtype;
  throw usage_error("expected a dtype such as float32 or bfloat16, found '{}'", name);
}

Tensor tensor_of(const Contents::Entry& entry, MemoryFile& memory, FileId file, Catalog& catalog) {
  const TensorInfo& info = entry.info;
  View view = View::dense(0, 0, dtype_named(info.dtype), {info.shape.begin(), info.shape.end()});
  const int64_t size = std::ssize(entry.bytes);
  if (size != view.end_bytes())
    throw usage_error("expected {} bytes for '{}', found {}", view.end_bytes(), info.key(), size);
  view.record = info.shape.empty()
                    ? catalog.add_bytes({reinterpret_cast<const char*>(entry.bytes.data()), size_t(size)})
                    : catalog.add({memory.add(entry.bytes), size, file});
  Tensor tensor = Tensor::of(info.name, view);
  tensor.slot = info.slot;
  return tensor;
}

Tensor alias_of(const TensorInfo& info, const std::vector<Tensor>& model) {
  const auto first = std::ranges::find(model, info.tied_to, &Tensor::name);
  if (first == model.end() || !info.slot.empty())
    throw usage_error("'{}' is tied to '{}', which is not an earlier tensor of the model", info.key(), info.tied_to);
  Tensor alias = *first;
  alias.tied_to = first->first_name();
  alias.name = info.name;
  return alias;
}

std::vector<ParameterGroup> groups_of(const Contents& contents, const Checkpoint& checkpoint) {
  std::vector<ParameterGroup> groups;
  if (!contents.param_groups.empty()) {
    const Value parsed = blame("param_groups", [&] { return parse_json(contents.param_groups); });
    for (const Value& group : parsed.items()) groups.push_back({group, group.at("params").as_texts()});
  } else if (const auto slots = slots_by_parameter(checkpoint.main().optimizer()); !slots.empty()) {
    groups.push_back({Value::dict({{"params", Value()}})});
    for (const Tensor& tensor : checkpoint.main().tensors) {
      if (slots.contains(tensor.name)) groups.back().parameters.push_back(tensor.name);
    }
  }
  return groups;
}

Checkpoint checkpoint_of(const Contents& contents, Inputs& inputs) {
  const auto memory = std::make_shared<MemoryFile>();
  const FileId file = inputs.files.add_open("the tensors in memory", memory);
  inputs.access.add(0, {});
  Checkpoint checkpoint{.format = "memory", .step = contents.step};
  for (const Contents::Entry& entry : contents.tensors) {
    Tensor tensor = entry.info.tied_to.empty() ? tensor_of(entry, *memory, file, inputs.catalog)
                                               : alias_of(entry.info, checkpoint.main().tensors);
    (tensor.slot.empty() ? checkpoint.main().tensors : checkpoint.main().optimizer().tensors)
        .push_back(std::move(tensor));
  }
  std::ignore = std::pair(TensorIndex(checkpoint.main().tensors), TensorIndex(checkpoint.main().optimizer().tensors));
  checkpoint.main().optimizer().groups = groups_of(contents, checkpoint);
  return checkpoint;
}

}  // namespace

int64_t bytes_per_element(const std::string& dtype) { return item_bytes(dtype_named(dtype)); }

Report save(const Contents& contents, const std::string& destination, const Options& options, const Control& control) {
  if (control.communicator) throw usage_error("save writes one process's memory, so it takes no communicator");
  return Session(control).run(cli::convert_command().options, options, {destination}, [&](const cli::Call& call) {
    return cli::write_made_up(call, [&](Inputs& inputs) { return checkpoint_of(contents, inputs); });
  });
}

}  // namespace reshard
