#include <algorithm>

#include "base/text.hpp"
#include "formats/torch/torch.hpp"
#include "pytorch/names.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/state_file.hpp"
#include "pytorch/trainer_tree.hpp"
#include "storage/path.hpp"

namespace reshard::torch_save {
namespace {

bool is_optimizer_file(const SourceFile* file) { return file->name.starts_with("optim"); }

/// Goes by name as well as by content, so that a file that is empty or overwritten is refused and not passed over.
SourceFiles archives_of(Source& source) {
  SourceFiles files = source.files();
  const std::vector<std::string> heads = source.heads(files);
  SourceFiles archives;
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string& name = files[i]->name;
    if (is_side_file(name) || (name == state_file_name && files.size() > 1)) continue;
    const bool named_so = matches_glob("*.@(pt|pth|ckpt)", name);
    if (named_so || (looks_like_torch_archive(heads[i]) && !name.ends_with(".zip"))) archives.push_back(files[i]);
  }
  return archives;
}

/// Joins the keys with dots. False unless the dicts have nothing but tensors and such dicts, under keys without dots.
bool flatten(const Value& dict, const std::string& prefix, Value& flat) {
  constexpr int64_t deepest = 32;
  if (!dict.is_dict() || std::ranges::count(prefix, '.') > deepest) return false;
  return std::ranges::all_of(dict.entries(), [&](const Value::Entry& entry) {
    if (!entry.first.is_text() || contains(entry.first.as_text(), ".")) return false;
    const std::string name = prefix + entry.first.as_text();
    if (entry.second.is_tensor()) flat.set(name, entry.second);
    return entry.second.is_tensor() || (!entry.second.empty() && flatten(entry.second, name + ".", flat));
  });
}

/// A tree of parameters, as functional code keeps them, is one model if no part of it stands out as that.
void flatten_if_nested(TensorTree& tree, const ReadOptions& options, Notes& notes) {
  Notes unheard;
  bool has_model = false;
  attempt([&] { has_model = locate_parts(tree.root, options, unheard).model.has_value(); });
  Value flat = Value::ordered_dict();
  if (has_model || !options.model_key.empty() || options.as_template || !flatten(tree.root, "", flat)) return;
  tree.root = flat;
  notes.guessed("the nested dicts are one model, whose names are their keys joined by dots; --model-key takes one");
}

/// Trainers leave small files, such as the RNG's state, beside the folders that hold the checkpoint.
void check_is_model(const Checkpoint& checkpoint, const SourceFile& file, Source& source) {
  const auto is_weight = [](const Tensor& tensor) { return !is_integral(tensor.dtype) && !tensor.shape.empty(); };
  const std::vector<std::string> folders = source.folders();
  if (folders.empty() || !checkpoint.main().optimizer().empty() ||
      (std::ranges::any_of(checkpoint.main().tensors, is_weight) && !belongs_to_process(file.name)))
    return;
  throw input_error("has no model in '{}'; name the folder that holds it, which may be one of {}", file.name,
                    list_some(folders, 8));
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) { return !archives_of(source).empty(); }

Checkpoint read(Source& source, const ReadOptions& options) {
  SourceFiles files = archives_of(source);
  const auto optimizers = std::ranges::stable_partition(files, std::not_fn(is_optimizer_file));
  if (files.size() > 2 || (files.size() == 2 && optimizers.size() != 1)) {
    throw input_error("holds several torch.save files ({}) in no layout that reshard knows; name the one to read",
                      list_some(names_of(files)));
  }
  if (options.parts == Parts::model) files.resize(1);

  Checkpoint checkpoint;
  Value arrangements = Value::list();
  for (const SourceFile* file : files) {
    TensorTree tree = read_tree(source, *file);
    blame(file->path, [&] {
      const bool is_second = file != files.front();
      ReadOptions for_file = options;
      if (files.size() == 2) (is_second ? for_file.model_key : for_file.optimizer_key).clear();
      if (!is_second) flatten_if_nested(tree, for_file, checkpoint.notes);
      TreePlaces places = locate_parts(tree.root, for_file, checkpoint.notes);
      if (is_second && (!places.optimizer || !checkpoint.main().optimizer().empty())) {
        throw input_error("expected the one optimizer of {}, found {}", files.front()->name, describe(tree.root));
      }
      if (is_second) places.model.reset();
      if (!places.model && !places.optimizer)
        throw input_error("holds no model or optimizer, only {}", describe(tree.root));
      Value arrangement =
          take_tree({checkpoint, tree, source.catalog(), {.is_final = source.wrote(*file)}}, places, for_file);
      arrangement.set("name", base_name(file->name));
      arrangements.push_back(arrangement);
    });
  }
  read_state_file(source, checkpoint);
  if (source.is_folder() && options.model_key.empty() && !source.wrote(*files.front()))
    check_is_model(checkpoint, *files.front(), source);
  const bool has_our_layout =
      source.wrote(*files.front()) && matches_glob("@(model|optimizer).pt", base_name(files.front()->name));
  if (options.as_template && !has_our_layout)
    checkpoint.native = Value::dict({{"format", "torch"}, {"version", 1}, {"files", arrangements}});
  return checkpoint;
}

const Format format{.name = "torch",
                    .summary = "torch.save files: model.pt and optimizer.pt, or a trainer's one file",
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out, .settings = settings},
                    .is_plain_file = true};

}  // namespace reshard::torch_save
