#include "trainer/names.hpp"

#include <cctype>

#include "base/text.hpp"
#include "trainer/trainer.hpp"

namespace reshard {

std::optional<int64_t> step_in_name(const std::string& name) {
  if (const auto bare = parse_count(name)) return bare;
  for (const auto column : {&Trainer::step_words, &Trainer::save_words, &Trainer::epoch_words}) {
    for (const char* word : of_all_trainers(column)) {
      const std::optional<Range> digits = number_after(name, word);
      // Trainer's shards are `checkpoint-0-of-8`, or similar.
      if (digits && name.compare(digits->end, 4, "-of-") != 0)
        return parse_count(name.substr(digits->begin, digits->size()));
    }
  }
  return std::nullopt;
}

std::string with_rank_placeholder(const std::string& name) {
  const std::optional<Range> digits = number_after(name, "rank");
  return digits ? name.substr(0, digits->begin) + "{rank}" + name.substr(digits->end) : name;
}

std::optional<Range> number_after(const std::string& name, std::string_view word) {
  for (size_t at = name.find(word); at != std::string::npos; at = name.find(word, at + 1)) {
    size_t begin = at + word.size();
    if (begin < name.size() && contains("-_=", name.substr(begin, 1))) ++begin;
    const size_t end = std::min(name.find_first_not_of("0123456789", begin), name.size());
    const bool starts_word = at == 0 || std::isalpha(static_cast<unsigned char>(name[at - 1])) == 0;
    if (starts_word && end > begin) return Range{static_cast<int64_t>(begin), static_cast<int64_t>(end)};
  }
  return std::nullopt;
}

std::optional<int> shard_in_name(const std::string& name) {
  // Composer's first archive has the model in it. DeepSpeed's `mp_rank` is not the rank of a process.
  if (matches_glob("@(*-rank0?(.*)|rank_0/*|?(*/)mp_rank_*)", name)) return std::nullopt;
  for (const char* word : of_all_trainers(&Trainer::process_words)) {
    const std::optional<Range> digits = number_after(name, word);
    const auto shard = digits ? parse_count(name.substr(digits->begin, digits->size())) : std::nullopt;
    if (shard && *shard < INT32_MAX) return static_cast<int>(*shard);
  }
  return std::nullopt;
}

std::string name_in_job_of(int processes, const std::string& name) {
  for (const Trainer& trainer : all_trainers()) {
    const auto& [alone, among_others] = trainer.name_when_alone;
    if (name == alone || name == among_others) return std::string(processes == 1 ? alone : among_others);
  }
  return name;
}

bool is_side_file(const std::string& name) {
  return is_known_as(&Trainer::model_files, name) || is_known_as(&Trainer::tokenizer_files, name) ||
         is_training_file(name);
}

bool is_training_file(const std::string& name) {
  return is_known_as(&Trainer::state_files, name) || is_known_as(&Trainer::job_files, name);
}

}  // namespace reshard
