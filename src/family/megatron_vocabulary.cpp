#include <map>

#include "family/megatron.hpp"
#include "family/translation.hpp"
#include "transform/reshape.hpp"
#include "transform/rules/sizes.hpp"

namespace reshard::family {

int64_t vocabulary_rows(const Checkpoint& checkpoint) { return length_of_matrix(checkpoint, megatron_embedding, 0); }

std::optional<int64_t> true_vocabulary(const Value& args, int64_t rows) {
  const std::optional<int64_t> given = find_size("vocab_size", args);
  if (!given || *given > rows) return std::nullopt;
  const int64_t multiple = checked_multiply(size_from("make_vocab_size_divisible_by|128", args),
                                            size_from("tensor_model_parallel_size|1", args));
  // In most versions this tokenizer adds one for the end of a document.
  for (const int64_t size : {args.get("tokenizer_type") == "NullTokenizer" ? *given + 1 : *given, *given}) {
    if (round_up(size, multiple) == rows) return size;
  }
  return std::nullopt;
}

void set_vocabulary_rows(Checkpoint& checkpoint, int64_t rows, Catalog& catalog) {
  const int64_t had = vocabulary_rows(checkpoint);
  if (rows == had) return;
  const auto is_padded = [&](const Tensor& tensor) {
    return (tensor.name == megatron_embedding || tensor.name == megatron_output || tensor.is_padded) &&
           !tensor.shape.empty() && tensor.shape[0] == had;
  };
  for (auto* tensors :
       {&checkpoint.main().tensors, &checkpoint.main().optimizer().tensors, &checkpoint.main().working_copies}) {
    std::map<std::string, const Tensor*> firsts;
    for (Tensor& tensor : *tensors) {
      if (!is_padded(tensor)) continue;
      const std::string tied_to = tensor.tied_to;
      const auto first = firsts.find(tied_to);
      // A tie shows in equal pieces, so both names must get the same zeros.
      Tensor resized = first == firsts.end() ? with_length(tensor, 0, rows, catalog) : *first->second;
      std::tie(resized.name, resized.tied_to) = std::tie(tensor.name, tied_to);
      firsts.emplace(tensor.name, &(tensor = std::move(resized)));
    }
  }
  if (rows < had) {
    checkpoint.notes.dropped("the vocabulary's padding, rows {} to {}", rows, had - 1);
  } else {
    checkpoint.notes.remark("the vocabulary is padded with zeros, from {} rows to {}", had, rows);
  }
}

}  // namespace reshard::family
