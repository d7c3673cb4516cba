#include "pytorch/side_files.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "pytorch/rank_files.hpp"

namespace reshard {
namespace {

// clang-format off
constexpr std::array model_files{
    "config.json", "config.yaml", "params.json", "generation_config.json", "adapter_config.json", "*processor_config.json",
    "configuration_*.py", "modeling_*.py", "tokenization_*.py"};
constexpr std::array tokenizer_files{
    "tokenizer*.json", "*.model", "*.tiktoken", "vocab.json", "vocab.txt", "merges.txt", "special_tokens_map.json",
    "added_tokens.json", "chat_template.*"};
constexpr std::array training_files{
    "trainer_state.json", "training_args.bin", "scheduler.pt", "scheduler.bin", "scaler.pt", "meta.pt",
    "rng_state.pth", "rng_state_+([0-9]).pth", "random_states_+([0-9]).pkl", "sampler*.bin", "custom_checkpoint_*.pkl"};
// clang-format on

template <class Globs>
bool matches_any(const Globs& globs, const std::string& name) {
  return std::ranges::any_of(globs, [&](const char* glob) { return matches_glob(glob, name); });
}

}  // namespace

bool is_side_file(const std::string& name) {
  return matches_any(model_files, name) || is_tokenizer_file(name) || matches_any(training_files, name);
}

bool is_tokenizer_file(const std::string& name) { return matches_any(tokenizer_files, name); }

void add_side_file(Checkpoint& checkpoint, Source& source, const SourceFile& file, std::string name) {
  source.use(file);
  const RecordId record = file.size <= largest_side_file_in_memory(name)
                              ? source.catalog().add_bytes(source.read(file))
                              : source.catalog().add({file.base, file.size, file.id});
  const auto shard = shard_in_name(name);
  const bool describes_model = !matches_any(training_files, name);
  checkpoint.side_files.push_back(
      {Tensor::of(std::move(name), View::dense(record, 0, DType::uint8, {file.size})), shard, describes_model});
}

void set_side_text(Checkpoint& checkpoint, Catalog& catalog, const std::string& name, std::string_view text) {
  std::erase_if(checkpoint.side_files, [&](const SideFile& file) { return file.content.name == name; });
  const View view = View::dense(catalog.add_bytes(text), 0, DType::uint8, {std::ssize(text)});
  checkpoint.side_files.push_back({Tensor::of(name, view), std::nullopt, !matches_any(training_files, name)});
}

void take_side_files(Checkpoint& checkpoint, Source& source) {
  for (const SourceFile* file : source.files()) {
    if (source.is_used(*file)) continue;
    const bool listed = source.wrote(*file) && source.manifest()->find(file->name)->side;
    if (checkpoint.side_file(file->name) == nullptr && (listed || is_side_file(file->name))) {
      add_side_file(checkpoint, source, *file, file->name);
    }
  }
}

}  // namespace reshard
