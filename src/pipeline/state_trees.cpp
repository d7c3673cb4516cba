#include "pipeline/state_trees.hpp"

#include "pytorch/state_dict_writer.hpp"
#include "trainer/trainer.hpp"

namespace reshard {

Value unpack_state_trees(Checkpoint& checkpoint, Source& source, const Checkpoint& other) {
  Value keys_by_file = Value::dict();
  for (const char* name : of_all_trainers(&Trainer::state_trees)) {
    const SourceFile* file = checkpoint.side_file(name) != nullptr ? source.find(name) : nullptr;
    if (file == nullptr || other.side_file(name) != nullptr) continue;
    const TensorTree tree = read_tree(source, *file);
    Value keys = Value::list();
    blame(file->path, [&] {
      const Value entries = tree.attach_to(checkpoint, tree.root);
      for (const auto& [key, value] : entries.entries()) {
        if (checkpoint.state.has(key)) throw input_error("has {}, which the other files have too", describe(key));
        checkpoint.state.set(key, value);
        keys.push_back(key);
      }
    });
    keys_by_file.set(name, keys);
    std::erase_if(checkpoint.side_files, [&](const SideFile& side) { return side.content.name == name; });
  }
  return keys_by_file;
}

void add_state_trees(Layout& layout, const Value& keys_by_file, const Checkpoint& checkpoint, const Catalog& catalog) {
  for (const auto& [name, keys] : keys_by_file.entries()) {
    const auto build = [own = keys](const StateDictWriter& writer) {
      return writer.attached(entries_under(writer.checkpoint.state, own));
    };
    layout.files.emplace_back(file_of_whole_tensors(name.as_text(), checkpoint, catalog, build)).is_side = true;
  }
}

}  // namespace reshard
