/// OLMo's way to keep a tree in a safetensors file. Each key is the URL-safe base64 of a pickle of (path, is_pickled),
/// and a leaf that is no tensor is pickled into a tensor of bytes.
#pragma once

#include "pytorch/state_dict_writer.hpp"

namespace reshard::olmo {

[[nodiscard]] bool is_keyed_safetensors(Source& source, const SourceFile& file);
[[nodiscard]] TensorTree read_keyed_safetensors(Source& source, const SourceFile& file);

/// A file of the tree that `build` returns.
[[nodiscard]] OutputFile keyed_safetensors_file(std::string name, const Checkpoint& checkpoint, Catalog& catalog,
                                                const std::function<Value(const StateDictWriter&)>& build);

}  // namespace reshard::olmo
