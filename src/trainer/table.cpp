#include <algorithm>

#include "base/text.hpp"
#include "trainer/trainer.hpp"

namespace reshard {

std::span<const Trainer> all_trainers() {
  static const std::vector<Trainer> table{
      {.name = "any script",
       .step_words = {"step", "steps", "iteration", "iter"},
       .save_words = {"checkpoint", "ckpt", "chkpt"},
       .epoch_words = {"ep", "epoch"},
       .step_keys = {"global_step", "global_steps", "step", "iteration", "iter_num"},
       .link_pointers = {"latest.symlink"},
       .process_words = {"rank"},
       .part_folders = {"optim", "rank_+([0-9])"}},
      {.name = "transformers' Trainer",
       .model_files = {"config.json", "generation_config.json", "adapter_config.json", "*processor_config.json",
                       "configuration_*.py", "modeling_*.py", "tokenization_*.py", "spk_dict.pt"},
       .tokenizer_files = {"tokenizer*.json",
                           "*.model",
                           "*.tiktoken",
                           "vocab.json",
                           "vocab.txt",
                           "merges.txt",
                           "special_tokens_map.json",
                           "added_tokens.json",
                           "chat_template.*",
                           "additional_chat_templates/",
                           "tekken.json",
                           "normalizer.json",
                           "*.spm",
                           "@(target|entity)_vocab.json",
                           "vocab-@(src|tgt).json",
                           "bpe.codes",
                           "dict.txt",
                           "emoji.json",
                           "byte_maps.json",
                           "word_@(shape|pronunciation).json",
                           "prophetnet.tokenizer",
                           "audio_tokenizer_config.json"},
       .state_files = {"trainer_state.json", "scheduler.pt", "scaler.pt", "rng_state.pth", "rng_state_+([0-9]).pth"},
       .job_files = {"training_args.bin"},
       .last_files = {"trainer_state.json"},
       .process_words = {"rng_state"},
       .name_when_alone = {"rng_state.pth", "rng_state_0.pth"},
       .model_folder = "pytorch_model_fsdp_+([0-9])",
       .optimizer_folder = "optimizer_+([0-9])",
       .weight_files = {"pytorch_model_fsdp.bin"},
       .optimizer_files = {"optimizer.pt", "optimizer.bin"},
       .part_folders = {"*_fsdp_+([0-9])", "optimizer_+([0-9])"}},
      {.name = "accelerate",
       .state_files = {"scheduler?(_+([0-9])).bin", "random_states_+([0-9]).pkl", "sampler*.bin",
                       "custom_checkpoint_*.pkl"},
       .process_words = {"random_states"}},
      {.name = "Lightning", .state_files = {"meta.pt"}, .state_trees = {"meta.pt"}},
      {.name = "slime",
       .model_folder = "model",
       .optimizer_folder = "optimizer",
       .files_beside = {"rng.pt", "meta.json"}},
      {.name = "Composer", .step_words = {"ba", "it"}, .link_pointers = {"latest-rank+([0-9])*"}},
      {.name = "DeepSpeed", .text_pointers = {"latest", "latest_universal"}, .part_folders = {"global_step*"}},
      {.name = "Megatron-LM",
       .text_pointers = {"latest_checkpointed_iteration.txt"},
       .copy_pointers = {"latest_train_state.pt"},
       .part_folders = {"iter_+([0-9])", "release", "mp_rank_*"}},
      {.name = "verl", .part_folders = {"actor", "critic"}},
      {.name = "OLMo", .model_files = {"config.yaml"}},
      {.name = "Meta's Llama", .model_files = {"params.json"}},
      {.name = "SageMaker", .part_folders = {"*_partial"}},
  };
  return table;
}

Trainer::Names of_all_trainers(Trainer::Names Trainer::* column) {
  Trainer::Names names;
  for (const Trainer& trainer : all_trainers())
    names.insert(names.end(), (trainer.*column).begin(), (trainer.*column).end());
  return names;
}

bool is_known_as(Trainer::Names Trainer::* column, const std::string& name) {
  return std::ranges::any_of(all_trainers(), [&](const Trainer& trainer) {
    return std::ranges::any_of(trainer.*column, [&](const char* glob) { return matches_glob(glob, name); });
  });
}

}  // namespace reshard
