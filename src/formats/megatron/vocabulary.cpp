#include "formats/megatron/vocabulary.hpp"

namespace reshard::megatron {
namespace {

int64_t multiple_for(const Args& args, int64_t tp) { return args.count("make_vocab_size_divisible_by", 128) * tp; }

}  // namespace

int64_t padded_vocabulary(const Args& args, int64_t rows, std::optional<int64_t> vocabulary, int64_t tp, Notes& notes) {
  if (vocabulary) return round_up(*vocabulary, multiple_for(args, tp));
  const int64_t old_tp = Grid(args).tp;
  const bool was_preset = rows % multiple_for(args, old_tp) != 0 || !args.get("vocab_size").is_none();
  const int64_t padded = round_up(rows, was_preset ? tp : multiple_for(args, tp));
  if (!was_preset && tp % old_tp != 0) {
    notes.guessed(
        "the files do not record the size of the vocabulary, so it stays padded to {}; give --vocab-size here, or "
        "have the job take that size, as Megatron-LM does with --use-checkpoint-args",
        padded);
  }
  return padded;
}

}  // namespace reshard::megatron
