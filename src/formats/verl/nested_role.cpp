#include "formats/verl/role.hpp"
#include "pytorch/state_dict_reader.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard::verl {

void nest_role(Checkpoint& checkpoint, const std::string& name, const Checkpoint& role, const Catalog& catalog) {
  const StateDictWriter writer{role, catalog, [&](const Tensor& tensor) {
                                 checkpoint.attached.emplace_back(tensor).tied_to.clear();
                                 return Value::tensor(checkpoint.attached.size() - 1);
                               }};
  Value tree = writer.attached(role.state).shallow_copy();
  tree.set("model", writer.model());
  if (!role.main().optimizer().empty()) tree.set("optimizer", writer.optimizer());
  checkpoint.state.set(name, tree);
  for (size_t rank = 0; rank < role.shard_state.size(); ++rank) {
    if (rank == checkpoint.shard_state.size()) checkpoint.shard_state.push_back(Value::dict());
    checkpoint.shard_state[rank].set(name + "_rng", writer.attached(role.shard_state[rank]));
  }
  checkpoint.notes.add(role.notes);
  if (const std::string& why = role.main().optimizer().unsupported; !why.empty())
    checkpoint.main().optimizer().unsupported = fmt::format("in '{}', {}", name, why);
}

Checkpoint nested_role(const Checkpoint& checkpoint, const std::string& name, Catalog& catalog) {
  Checkpoint role;
  const TensorTree tree{checkpoint.state.at(name), checkpoint.attached};
  const StateDictReader reader{role, tree, catalog, {.is_final = true}};
  reader.take_model(tree.root.at("model"));
  if (tree.root.has("optimizer")) reader.take_optimizer(tree.root.at("optimizer"), {});
  role.state = tree.attach_to(role, tree.root.without({"model", "optimizer"}));
  for (const Value& own : checkpoint.shard_state) {
    if (own.has(name + "_rng")) role.shard_state.push_back(tree.attach_to(role, own.at(name + "_rng")));
  }
  return role;
}

}  // namespace reshard::verl
