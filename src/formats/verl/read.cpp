#include <algorithm>

#include "base/text.hpp"
#include "formats/verl/role.hpp"
#include "formats/verl/verl.hpp"
#include "pytorch/side_files.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard::verl {
namespace {

/// Their folders in the step, the actor's first. It is one empty name if the step is a role itself.
std::vector<std::string> roles_in(Source& source, const std::string& step) {
  if (is_role(source, step)) return {""};
  std::vector<std::string> roles;
  const std::vector<std::string> folders = source.folders(step);
  for (const char* role : {"actor", "critic"}) {
    if (std::ranges::count(folders, join_path(step, role)) != 0 && is_role(source, join_path(step, role)))
      roles.emplace_back(role);
  }
  return roles;
}

/// What the readers have not used travels under its name in the step, but the main role's config and tokenizer under
/// their own, as in any checkpoint. Whoever asks which files make up the checkpoint gets `only_known` ones.
void take_other_files(Checkpoint& checkpoint, Source& source, const std::string& step,
                      const std::vector<std::string>& roles, bool only_known) {
  const std::string of_model = join_path(folder_of_role(step, roles.front()), model_folder);
  constexpr int64_t deepest = 5;  // Links may form a loop.
  std::vector<std::string> folders{step};
  while (!folders.empty()) {
    const std::string folder = folders.back();
    folders.pop_back();
    for (const SourceFile* file : source.files(folder)) {
      const std::string name = base_name(file->name);
      const bool is_export =
          contains(folder, model_folder) && matches_glob("@(*.safetensors|pytorch_model*.bin)?(.index.json)", name);
      if (source.is_used(*file) || is_export || name == manifest_name || is_litter(name) ||
          matches_glob(rank_files, name))
        continue;
      if (only_known && !contains(folder, model_folder) && name != lora_settings_name &&
          !matches_glob("data?(_+([0-9])).pt", name))
        continue;
      const bool is_of_lora = file->name == join_path(folder_of_role(step, roles.front()), lora_settings_name);
      const std::optional<std::string> in_model = is_of_lora ? name : path_under(of_model, file->name);
      add_side_file(checkpoint, source, *file, in_model.value_or(path_under(step, file->name).value_or(file->name)));
      checkpoint.side_files.back().shard.reset();
      checkpoint.side_files.back().describes_model = in_model.has_value();
    }
    if (std::ranges::count(folder, '/') < deepest)
      std::ranges::copy(source.folders(folder), std::back_inserter(folders));
  }
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return source.is_folder() && found_or_damaged([&] {
           return pointed_step(source).empty() ? !roles_in(source, "").empty() : !folder_of_megatron_model(source);
         });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  const std::string step = pointed_step(source);
  source.take_manifest_from(step);
  std::vector<std::string> roles = roles_in(source, step);
  if (roles.empty())
    throw input_error("has no role's files in '{}', which max_actor_ckpt_to_keep may have removed; name another step",
                      step);
  if (!options.model_key.empty()) {
    const auto chosen = std::ranges::find(roles, split(options.model_key, '.').front());
    if (chosen == roles.end())
      throw usage_error("--model-key names '{}', but the checkpoint has {}", options.model_key,
                        roles.front().empty() ? "one role" : list_some(roles));
    std::iter_swap(roles.begin(), chosen);
  }
  Checkpoint checkpoint = read_role(source, folder_of_role(step, roles.front()), options);
  Value accounts = Value::dict({{roles.front(), checkpoint.native}});
  for (const std::string& name : std::span(roles).subspan(1)) {
    const Checkpoint role = read_role(source, folder_of_role(step, name), {.parts = options.parts});
    nest_role(checkpoint, name, role, source.catalog());
    accounts.set(name, role.native);
  }
  take_other_files(checkpoint, source, step, roles, options.only_listed);
  const std::string of_run = step.empty() && options.is_of_run ? base_name(source.roots().front()) : step;
  const bool is_run = of_run.starts_with(step_prefix);
  if (is_run) checkpoint.step = parse_count(of_run.substr(step_prefix.size()));
  checkpoint.native =
      Value::dict({{"format", format_name}, {"version", native_version}, {"roles", accounts}, {"run", is_run}});
  return checkpoint;
}

namespace {

std::optional<RunPointers> run_pointers(const std::string& folder_name, std::span<const std::string> /*files*/) {
  if (folder_name == "actor" || folder_name == "critic")
    throw usage_error("--latest moves verl's pointer only to a whole step; convert the step's folder, or the run");
  if (!folder_name.starts_with(step_prefix)) return std::nullopt;
  return RunPointers{{{std::string(pointer_name), folder_name.substr(step_prefix.size())}}};
}

}  // namespace

const Format format{.name = format_name,
                    .summary = "verl with FSDP or FSDP2: a run, a step or a role",
                    .kind = Format::Kind::sharded,
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out, .settings = settings, .run_pointers = run_pointers},
                    .has_ranks_by_name = true};

}  // namespace reshard::verl
