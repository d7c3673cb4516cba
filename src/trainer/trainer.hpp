/// What trainers do around the tensors: how they name their steps, point to the latest, and where they keep each part.
/// A trainer is one row of `table.cpp`. Names are globs, unless they are called words.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.hpp"

namespace reshard {

struct Trainer {
  using Names = std::vector<const char*>;

  std::string_view name;

  // In the name of a checkpoint, a number follows one of these words. A count of steps wins over the others.
  Names step_words;
  Names save_words;
  Names epoch_words;
  Names step_keys;  ///< The words under which its state has the step.

  Names link_pointers;  ///< Links to the latest checkpoint.
  Names text_pointers;  ///< Files with the name or the number of that.
  Names copy_pointers;  ///< Copies of a file of that checkpoint, which move with those.

  Names model_files;      ///< They describe the model, and go along with an export.
  Names tokenizer_files;  ///< The same, and a loader puts them together.
  Names state_files;      ///< They have state of the training.
  Names job_files;        ///< They have the settings of the job that saved them.
  Names last_files;       ///< Exact names of `state_files` that it writes after all others.
  Names process_words;    ///< The number after one of these, in a file's name, is that of the process that loads it.
  /// A file of process 0, as it is named when that is the only one, and when there are more.
  std::pair<std::string_view, std::string_view> name_when_alone;
  Names state_trees;  ///< Exact names of `state_files` whose entries other layouts have beside the model.

  const char* model_folder = nullptr;  ///< The sub-folder of the model, if each part has its own.
  const char* optimizer_folder = nullptr;
  Names files_beside;     ///< Exact names of files that belong to a step with those folders.
  Names weight_files;     ///< Exact names of what it resumes from, where a model folder's weights are only an export.
  Names optimizer_files;  ///< Exact names, beside a model folder's weights.
  Names part_folders;     ///< Any other folders without which a checkpoint is not whole.
};

[[nodiscard]] std::span<const Trainer> all_trainers();
/// One column of the table, row after row.
[[nodiscard]] Trainer::Names of_all_trainers(Trainer::Names Trainer::* column);
/// Whether any trainer has such a name in that column.
[[nodiscard]] bool is_known_as(Trainer::Names Trainer::* column, const std::string& name);

}  // namespace reshard
