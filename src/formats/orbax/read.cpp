#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/orbax/optax.hpp"
#include "formats/orbax/orbax.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/state_file.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"

namespace reshard::orbax {
namespace {

constexpr std::string_view temporary_mark = ".orbax-checkpoint-tmp";

/// On a disk Orbax saves under a temporary name, and in a bucket it records the time of the commit last.
void check_finished(Source& source, const Value& metadata) {
  const auto is_temporary = [](const std::string& path) { return contains(path, temporary_mark); };
  const bool lacks_commit = metadata.has("commit_timestamp_nsecs") && metadata.at("commit_timestamp_nsecs").is_none();
  if (lacks_commit || std::ranges::any_of(source.roots(), is_temporary) ||
      std::ranges::any_of(source.folders(), is_temporary))
    throw input_error("is a save that Orbax has not finished; take an earlier step, as with --step newest-complete");
}

void take_files_of_item(Source& source, const std::string& folder, int depth, Checkpoint& checkpoint) {
  for (const SourceFile* file : source.files(folder)) {
    source.use(*file);
    if (base_name(file->name) == commit_mark) continue;
    add_side_file(checkpoint, source, *file, file->name);
    checkpoint.side_files.back().describes_model = false;
  }
  for (const std::string& inner : depth > 0 ? source.folders(folder) : std::vector<std::string>())
    take_files_of_item(source, inner, depth - 1, checkpoint);
}

/// Returns the folders that hold trees. The files of any other item, such as a data loader's, go along as they are.
std::vector<std::string> take_items(Source& source, const Value& handlers, Checkpoint& checkpoint) {
  std::vector<std::string> trees;
  if (source.find(tree_metadata_name) != nullptr) return {""};
  for (const std::string& folder : source.folders()) {
    if (source.find(join_path(folder, tree_metadata_name)) != nullptr) trees.push_back(folder);
  }
  for (const auto& [item, handler] : handlers.is_dict() ? handlers.entries() : std::vector<Value::Entry>()) {
    const std::string& folder = item.as_text();
    if (std::ranges::count(trees, folder) != 0) continue;
    if (std::ranges::count(source.folders(), folder) == 0)
      throw input_error("lacks its item '{}'; did the copy finish?", folder);
    const std::string kind = handler.is_text() ? handler.as_text() : "";
    if (matches_glob("*@(Standard|PyTree)*", kind))
      throw input_error("lacks '{}'; did the copy finish?", join_path(folder, tree_metadata_name));
    take_files_of_item(source, folder, 4, checkpoint);
  }
  if (trees.empty())
    throw input_error(
        "expected an Orbax tree with its {}, found none; a save of an old release has to be saved again with a current "
        "one",
        tree_metadata_name);
  return trees;
}

bool detect(Source& source, const ReadOptions& /*options*/) {
  return source.find(step_metadata_name) != nullptr || source.find(tree_metadata_name) != nullptr;
}

Checkpoint read(Source& source, const ReadOptions& options) {
  const SourceFile* file = source.find(step_metadata_name);
  const Value metadata =
      file == nullptr ? Value::dict() : blame(file->path, [&] { return parse_python_json(source.read(*file)); });
  check_finished(source, metadata);
  for (const char* name : {commit_mark, "orbax.checkpoint"}) {
    if (const SourceFile* mark = source.find(name)) source.use(*mark);
  }

  Checkpoint checkpoint;
  const std::vector<std::string> trees = take_items(source, metadata.get("item_handlers"), checkpoint);
  const auto is_wanted = [&](const Leaf& leaf) {
    return options.parts != Parts::model || !is_of_optimizer(leaf, options);
  };
  std::vector<Leaf> leaves;
  Value saved = Value::dict();
  for (const std::string& folder : trees) {
    const std::vector<std::string> prefix(trees.size() > 1 ? 1 : 0, folder);
    Tree tree = read_saved_tree(source, folder, prefix, is_wanted, checkpoint.notes);
    Value entries = Value::list();
    for (const Leaf& leaf : tree.leaves) entries.push_back(leaf.about);
    saved.set(folder, Value::dict({{"custom_metadata", tree.custom_metadata}, {"leaves", entries}}));
    std::ranges::move(tree.leaves, std::back_inserter(leaves));
  }
  sort_leaves(leaves, options, checkpoint);
  checkpoint.native = Value::dict({{"format", format.name},
                                   {"version", native_version},
                                   {"handlers", metadata.get("item_handlers")},
                                   {"trees", saved}});
  read_state_file(source, checkpoint);
  for (const char* key : user_metadata_keys) {
    if (!metadata.get(key).empty())
      checkpoint.state.set(fmt::format("{}.{}", step_metadata_name, key), metadata.at(key));
  }
  if (source.roots().size() == 1) checkpoint.step = step_in_name(base_name(source.roots().front()));
  return checkpoint;
}

NativeFacts facts_of(const Value& native) {
  const Value rotary = native.get("trees").get(maxtext_item).get("custom_metadata").get(rotary_key);
  return {.rotary = rotary == "pairs" || rotary == "halves" ? rotary.as_text() : ""};
}

/// Orbax goes by the numbers of the steps. It would never move a pointer, which would then hide the later ones.
std::optional<RunPointers> no_pointers(const std::string& /*folder*/, std::span<const std::string> /*files*/) {
  return RunPointers();
}

}  // namespace

const Format format{.name = "orbax",
                    .summary = "the checkpoints of JAX, Flax and MaxText",
                    .detect = detect,
                    .read = read,
                    .facts_of = facts_of,
                    .writer = {.lay_out = lay_out, .settings = settings, .run_pointers = no_pointers},
                    .companions = "state.pt"};

const Format maxtext_format{.name = "maxtext",
                            .summary = "Orbax, with a model's weights as MaxText names and stacks them",
                            .kind = Format::Kind::model,
                            .detect = detect,
                            .read = read,
                            .writer = {.lay_out = lay_out_for_maxtext, .settings = maxtext_settings},
                            .dialect = family::Dialect::maxtext,
                            .files_of = "orbax"};

}  // namespace reshard::orbax
