#include "pytorch/weight_files.hpp"

#include <unordered_map>

#include "codec/json.hpp"
#include "codec/torch_writer.hpp"
#include "pytorch/safetensors_files.hpp"

namespace reshard {
namespace {

using Tensors = std::vector<const Tensor*>;

/// In torch files the names of a tied weight share a storage, so they go into one file. Adds what is stored to
/// `total_bytes`.
std::vector<Tensors> deal(const Tensors& tensors, int64_t most_bytes, Container container, int64_t& total_bytes) {
  std::vector<Tensors> files;
  std::unordered_map<std::string, size_t> file_of;
  int64_t filled = 0;
  for (const Tensor* tensor : tensors) {
    if (container == Container::safetensors || !file_of.contains(tensor->first_name())) {
      if (files.empty() || filled + tensor->size_bytes() > most_bytes) {
        files.emplace_back();
        filled = 0;
      }
      if (container == Container::torch) file_of[tensor->first_name()] = files.size() - 1;
      filled += tensor->size_bytes();
      total_bytes += tensor->size_bytes();
    }
    (container == Container::torch ? files[file_of[tensor->first_name()]] : files.back()).push_back(tensor);
  }
  return files;
}

OutputFile torch_file(std::string name, const Tensors& tensors) {
  return {std::move(name), [tensors] {
            TorchWriter archive;
            Value written = Value::dict();
            Value root = Value::dict();
            for (const Tensor* tensor : tensors) {
              if (!written.has(tensor->first_name())) written.set(tensor->first_name(), archive.add(*tensor));
              root.set(tensor->name, written.at(tensor->first_name()));
            }
            return archive.write(root);
          }};
}

}  // namespace

void add_weight_files(Layout& layout, const Tensors& tensors, std::optional<int64_t> most_bytes, Container container) {
  const auto [stem, extension] =
      container == Container::torch ? std::pair("pytorch_model", "bin") : std::pair("model", "safetensors");
  int64_t total_bytes = 0;
  const std::vector<Tensors> files = deal(tensors, most_bytes.value_or(5'000'000'000), container, total_bytes);
  Value file_by_name = Value::dict();
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string name = files.size() == 1
                                 ? fmt::format("{}.{}", stem, extension)
                                 : fmt::format("{}-{:05}-of-{:05}.{}", stem, i + 1, files.size(), extension);
    layout.files.push_back(container == Container::torch ? torch_file(name, files[i])
                                                         : safetensors_file(name, files[i]));
    const Value shared_name = name;
    for (const Tensor* tensor : files.size() == 1 ? Tensors() : files[i]) file_by_name.set(tensor->name, shared_name);
  }
  if (files.size() != 1) {
    const Value index =
        Value::dict({{"metadata", Value::dict({{"total_size", total_bytes}})}, {"weight_map", file_by_name}});
    layout.files.push_back(file_of_bytes(fmt::format("{}.{}.index.json", stem, extension), to_json(index) + "\n"));
  }
  layout.files.back().is_marker = true;
  layout.claims.emplace_back(weight_files_glob);
}

}  // namespace reshard
