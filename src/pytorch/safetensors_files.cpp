#include "pytorch/safetensors_files.hpp"

#include "codec/safetensors.hpp"

namespace reshard {

std::vector<std::vector<Tensor>> read_safetensors_files(Source& source, const SourceFiles& files) {
  const std::optional<Manifest>& manifest = source.manifest();
  auto headers = source.scan(files, [&](const SourceFile& file, const Window& bytes) {
    const Manifest::File* listed = manifest ? manifest->find(file.name) : nullptr;
    SafetensorsFile header = read_safetensors(bytes, listed == nullptr ? 0 : listed->crc);
    if (header.metadata.has("DCP_SHARDING_INFO")) {
      throw input_error("holds one rank's pieces of the tensors; name the folder with all the shard-* files");
    }
    return header;
  });
  std::vector<std::vector<Tensor>> tensors;
  for (SafetensorsFile& header : headers) {
    header.stored.move_into(source.catalog());
    std::vector<Tensor>& of_file = tensors.emplace_back();
    of_file.reserve(header.names.size());
    for (size_t i = 0; i < header.names.size(); ++i)
      of_file.push_back(Tensor::of(std::move(header.names[i]), header.stored.views[i]));
    header = {};
  }
  return tensors;
}

std::vector<Tensor> joined(std::vector<std::vector<Tensor>> by_file) {
  if (by_file.size() == 1) return std::move(by_file.front());
  size_t count = 0;
  for (const auto& tensors : by_file) count += tensors.size();
  std::vector<Tensor> all;
  all.reserve(count + 1);  // A tied head is often added.
  for (auto& tensors : by_file) {
    std::ranges::move(tensors, std::back_inserter(all));
    tensors = std::vector<Tensor>();
  }
  return all;
}

OutputFile safetensors_file(std::string name, std::vector<const Tensor*> tensors) {
  return {std::move(name), [tensors = std::move(tensors)] {
            std::vector<std::pair<std::string, const Tensor*>> entries;
            for (const Tensor* tensor : tensors) entries.emplace_back(tensor->key(), tensor);
            return describe_safetensors(entries);
          }};
}

std::vector<const Tensor*> pointers_to(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> pointers;
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  return pointers;
}

}  // namespace reshard
