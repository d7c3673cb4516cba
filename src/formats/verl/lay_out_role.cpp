#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/verl/flat_optimizer.hpp"
#include "formats/verl/role.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/row_shards.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "storage/path.hpp"

namespace reshard::verl {
namespace {

using Build = std::function<Value(const StateDictWriter&)>;
using FileOfRank = std::function<FileContent(int)>;

FileOfRank whole_files(const Checkpoint& role, const Catalog& catalog,
                       const std::function<Value(const StateDictWriter&, int)>& build) {
  return [&role, &catalog, build](int rank) {
    TorchWriter archive;
    return archive.write(build({role, catalog, [&](const Tensor& tensor) { return archive.add(tensor); }}, rank));
  };
}

FileOfRank sharded_files(const Checkpoint& role, const Value& sharding, int group, const Target& target,
                         const Build& build) {
  if (sharding.is_none())
    throw input_error(
        "has no DTensors that are cut by rows alone, which reshard needs as a pattern, since their form depends on the "
        "version of torch; give a checkpoint of the new job with --like");
  const auto shards = std::make_shared<const RowShards>(sharding, target.shards, group, target.catalog);
  return
      [&role, &catalog = target.catalog, shards, build](int rank) { return shards->file(role, catalog, rank, build); };
}

}  // namespace

void add_role_files(Layout& layout, const std::string& folder, const std::shared_ptr<const Checkpoint>& role,
                    const Value& account, const Target& target) {
  const int group = group_size_for(account.get("model"), target.shards, target.count("fsdp-size"));
  const auto add = [&](std::string_view kind, const FileOfRank& file) {
    const RankedName name = files_of_kind(folder, kind, target.shards);
    for (int rank = 0; rank < target.shards; ++rank)
      layout.files.push_back({name.of(rank), [role, file, rank] { return file(rank); }, rank});
  };
  layout.claims.push_back(join_path(escape_glob(folder), rank_files));
  if (role->main().tensors.empty())
    throw input_error("has no model, without which verl's optimizer cannot be read again");
  const Build model = [account](const StateDictWriter& writer) { return writer.model(account.get("model_keys")); };
  const bool is_fsdp1 =
      account.has("flat") || account.get("is_plain") == true || account.at("config").get("FSDP_version") == 1;
  add("model",
      is_fsdp1 && target.shards == 1
          ? whole_files(*role, target.catalog, [model](const StateDictWriter& writer, int) { return model(writer); })
          : sharded_files(*role, account.get("model"), group, target, model));

  require_supported_optimizer(*role);
  if (role->main().optimizer().empty()) {
    if (account.has("flat") || account.has("optimizer"))
      layout.notes.remark("there is no optimizer, so leave 'optimizer' out of the job's load_contents");
  } else if (account.has("flat")) {
    const FileOfRank file = flat_optimizer_files(*role, account.at("flat"), group, target.catalog);
    add("optim", [file, group](int rank) { return file(rank % group); });
  } else {
    add("optim",
        sharded_files(*role, account.get("optimizer"), group, target, [account](const StateDictWriter& writer) {
          return writer.optimizer(account.get("optimizer_keys"));
        }));
  }
  if (account.has("has_extra_state") && role->state.has("lr_scheduler")) {
    add("extra_state", whole_files(*role, target.catalog, [](const StateDictWriter& writer, int rank) {
          return writer.attached(state_of_shard(writer.checkpoint, rank));
        }));
    note_shard_state(layout.notes, *role, target.shards);
  }
  if (!account.at("config").is_none())
    layout.files.push_back(
        file_of_bytes(join_path(folder, config_name),
                      to_json(with_part(account.at("config"), {"world_size"}, target.shards)) + "\n"));
}

}  // namespace reshard::verl
