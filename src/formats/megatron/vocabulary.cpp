#include "formats/megatron/vocabulary.hpp"

#include <algorithm>

#include "formats/megatron/names.hpp"
#include "transform/reshape.hpp"

namespace reshard::megatron {
namespace {

int64_t multiple_for(const Args& args, int64_t tp) { return args.count("make_vocab_size_divisible_by", 128) * tp; }

}  // namespace

int64_t vocabulary_rows(const Checkpoint& checkpoint) {
  const auto embedding = std::ranges::find(checkpoint.main().tensors, embedding_name, &Tensor::name);
  if (embedding == checkpoint.main().tensors.end() || embedding->shape.size() != 2)
    throw input_error("expected the matrix '{}'", embedding_name);
  return embedding->shape[0];
}

std::optional<int64_t> true_vocabulary(const Args& args, int64_t rows) {
  if (args.get("vocab_size").is_none()) return std::nullopt;
  const int64_t given = args.count("vocab_size");
  // In most versions this tokenizer adds one for the end of a document.
  for (const int64_t size : {args.get("tokenizer_type") == "NullTokenizer" ? given + 1 : given, given}) {
    if (round_up(size, multiple_for(args, Grid(args).tp)) == rows) return size;
  }
  return std::nullopt;
}

int64_t padded_vocabulary(const Args& args, int64_t rows, std::optional<int64_t> vocabulary, int64_t tp, Notes& notes) {
  if (vocabulary) return round_up(*vocabulary, multiple_for(args, tp));
  const int64_t old_tp = Grid(args).tp;
  const bool was_preset = rows % multiple_for(args, old_tp) != 0 || !args.get("vocab_size").is_none();
  const int64_t padded = round_up(rows, was_preset ? tp : multiple_for(args, tp));
  if (!was_preset && tp % old_tp != 0) {
    notes.guessed(
        "the files do not record the size of the vocabulary, so it stays padded to {}; start the job with "
        "--use-checkpoint-args, or give --vocab-size here",
        padded);
  }
  return padded;
}

void set_vocabulary_rows(Checkpoint& checkpoint, int64_t rows, Catalog& catalog) {
  const int64_t had = vocabulary_rows(checkpoint);
  if (rows == had) return;
  const auto is_padded = [&](const Tensor& tensor) {
    return (tensor.name == embedding_name || tensor.name == output_name || tensor.is_padded) && !tensor.shape.empty() &&
           tensor.shape[0] == had;
  };
  for (auto* tensors :
       {&checkpoint.main().tensors, &checkpoint.main().optimizer().tensors, &checkpoint.main().working_copies}) {
    std::map<std::string, const Tensor*> firsts;
    for (Tensor& tensor : *tensors) {
      if (!is_padded(tensor)) continue;
      const std::string tied_to = tensor.tied_to;
      const auto first = firsts.find(tied_to);
      // A tie shows in equal pieces, so both names must get the same zeros.
      Tensor resized = first == firsts.end() ? with_rows(tensor, rows, catalog) : *first->second;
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

}  // namespace reshard::megatron
