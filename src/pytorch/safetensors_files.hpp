/// Whole, named tensors in safetensors files.
#pragma once

#include <string>
#include <vector>

#include "model/layout.hpp"
#include "source/source.hpp"

namespace reshard {

/// The tensors of each file, in its header's order. A file that the source's manifest lists is checked against it.
[[nodiscard]] std::vector<std::vector<Tensor>> read_safetensors_files(Source& source, const SourceFiles& files);

[[nodiscard]] std::vector<Tensor> joined(std::vector<std::vector<Tensor>> by_file);

/// A file with each tensor under its key.
[[nodiscard]] OutputFile safetensors_file(std::string name, std::vector<const Tensor*> tensors);

[[nodiscard]] std::vector<const Tensor*> pointers_to(const std::vector<Tensor>& tensors);

}  // namespace reshard
