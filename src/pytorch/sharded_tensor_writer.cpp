#include "pytorch/sharded_tensor_writer.hpp"

namespace reshard {
namespace {

Value distributed_class(std::string_view module, std::string_view name) {
  return Value::global(fmt::format("torch.distributed.{}", module), name);
}

Value with_slots(const Value& type, const Value& slots) { return instance_of(type, Value::tuple({Value(), slots})); }

Value shard_metadata(const Box& box, const Value& placement) {
  return with_slots(distributed_class("_shard.metadata", "ShardMetadata"),
                    Value::dict({{"shard_offsets", Value::list_of(box.origin)},
                                 {"shard_sizes", Value::list_of(box.shape)},
                                 {"placement", placement}}));
}

}  // namespace

ShardedTensorWriter::ShardedTensorWriter(std::span<const Tensor* const> tensors, int world)
    : world_(world), device_(Value::call(Value::global("torch", "device"), {"cpu"})) {
  std::vector<Value> ranks;
  for (int rank = 0; rank < world; ++rank) ranks.push_back(placement(rank));
  Value all = Value::list();
  for (const Tensor* tensor : tensors) {
    if (tensor->shape.empty() || shared_.contains({tensor->dtype, tensor->shape})) continue;
    Value shards = Value::list();
    Value placements = Value::list();
    for (int rank = 0; rank < world && rows_of(*tensor, rank).shape[0] != 0; ++rank) {
      shards.push_back(shard_metadata(rows_of(*tensor, rank), ranks[rank]));
      placements.push_back(ranks[rank]);
    }
    const Shared shared{instance_of(distributed_class("_shard.sharded_tensor.metadata", "ShardedTensorMetadata"),
                                    Value::dict({{"shards_metadata", shards},
                                                 {"size", torch_size(tensor->shape)},
                                                 {"tensor_properties", torch_tensor_properties(tensor->dtype)}})),
                        instance_of(distributed_class("_shard.sharding_spec.chunk_sharding_spec", "ChunkShardingSpec"),
                                    Value::dict({{"dim", 0}, {"placements", placements}}))};
    shared_.emplace(std::pair(tensor->dtype, tensor->shape), shared);
    all.push_back(Value::tuple({shared.metadata, shared.spec}));
  }
  // The device comes first, outside the lists, so that a reader that steps over them still has it.
  preamble_.emplace(Value::tuple({device_, all}));
}

Box ShardedTensorWriter::rows_of(const Tensor& tensor, int rank) const {
  return Box::whole(tensor.shape).with(0, chunk_of(tensor.shape[0], world_, rank));
}

Value ShardedTensorWriter::placement(int rank) const {
  return instance_of(distributed_class("remote_device", "_remote_device"),
                     Value::dict({{"_worker_name", Value()}, {"_rank", rank}, {"_device", device_}}));
}

Value ShardedTensorWriter::add(TorchWriter& archive, const Tensor& tensor, int rank) const {
  if (tensor.shape.empty()) return archive.add(tensor);
  Value local = Value::list();
  if (const Box rows = rows_of(tensor, rank); rows.shape[0] != 0) {
    local.push_back(with_slots(
        distributed_class("_shard.sharded_tensor.shard", "Shard"),
        Value::dict({{"tensor", archive.add({&tensor, rows})}, {"metadata", shard_metadata(rows, placement(rank))}})));
  }
  const Value type = distributed_class("_shard.sharded_tensor.api", "ShardedTensor");
  const Value group = instance_of(
      Value::global(type.module(), "ShardedTensor.ProcessGroupState"),
      Value::dict(
          {{"local_rank", rank}, {"global_rank", rank}, {"local_world_size", world_}, {"global_world_size", world_}}));
  const Shared& shared = shared_.at({tensor.dtype, tensor.shape});
  const Value wrapper =
      Value::tuple({type, torch_dtype(tensor.dtype), Value::tuple_of(tensor.shape),
                    Value::tuple_of(dense_strides(tensor.shape)), 0, torch_strided_layout(), device_, false});
  return Value::call(Value::global("torch._tensor", "_rebuild_from_type_v2"),
                     {Value::global("torch._utils", "_rebuild_wrapper_subclass"), type, wrapper,
                      Value::tuple({local, shared.metadata, group, shared.spec, false})});
}

}  // namespace reshard
