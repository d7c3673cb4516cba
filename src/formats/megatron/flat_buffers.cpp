#include "formats/megatron/flat_buffers.hpp"

#include <algorithm>

#include "transform/reshape.hpp"

namespace reshard::megatron {
namespace {

constexpr int64_t alignment = 64;
constexpr std::string_view remedy =
    "the job's model is not the one that reshard works out, or a file is from another run; --only model reads the "
    "weights";

/// `size_of(chunk, buffer, bucket)` is the length at which a bucket is full.
std::vector<Buffer> arrange(const std::vector<RankSlice>& slices,
                            const std::function<int64_t(int, size_t, size_t)>& size_of) {
  std::map<int, std::vector<size_t>> by_chunk;
  for (size_t i = slices.size(); i-- > 0;) by_chunk[slices[i].chunk].push_back(i);
  std::vector<Buffer> buffers;
  for (const auto& [chunk, positions] : by_chunk) {
    Buffer& buffer = buffers.emplace_back();
    bool is_open = false;
    for (const size_t i : positions) {
      if (is_open) buffer.back().length = round_up(buffer.back().length, alignment);
      if (!is_open || slices[i].is_shared) buffer.emplace_back();
      Bucket& bucket = buffer.back();
      bucket.starts.emplace_back(i, bucket.length);
      bucket.length = checked_add(bucket.length, slices[i].weight.count());
      is_open = !slices[i].is_shared && bucket.length < size_of(chunk, buffers.size() - 1, buffer.size() - 1);
    }
  }
  return buffers;
}

void check_length(std::string_view what, int64_t derived, const Value& recorded) {
  if (recorded == derived) return;
  throw input_error("by the model's parameters, {} should be {}, but the files record {}; {}", what, derived,
                    describe(recorded), remedy);
}

void take_slot(std::vector<RankSlice>& slices, std::span<const Bucket> buckets, const Tensor& flat, const char* slot) {
  check_length("the length of a flat tensor", length_of(buckets),
               flat.shape.size() == 1 ? flat.shape[0] : Value::list_of(flat.shape));
  int64_t first = 0;
  for (const Bucket& bucket : buckets) {
    for (const auto& [i, start] : bucket.starts)
      slices[i].slots.emplace_back(unflatten(flat, first + start, slices[i].weight.shape)).slot = slot;
    first += bucket.length;
  }
}

const Value::Entry& only_entry(const Value& by_dtypes) {
  if (by_dtypes.entries().size() == 1) return by_dtypes.entries().front();
  throw input_error("expected one pair of types for a flat buffer, found {}", describe(by_dtypes));
}

}  // namespace

std::vector<Buffer> buffers_of(const std::vector<RankSlice>& slices, int stage, const Args& args) {
  const int64_t replicas = args.count("data_parallel_size", 1) * args.count("context_parallel_size", 1);
  const Value given = args.get("ddp_bucket_size");
  const int64_t size =
      given.is_integer() ? given.as_integer() : checked_multiply(std::max<int64_t>(replicas, 40), 1'000'000);
  const bool has_buckets = stage == 0 && args.is_set("overlap_grad_reduce");
  if (has_buckets && args.get("ddp_num_buckets").is_integer())
    throw input_error(
        "has the setting 'ddp_num_buckets', with which the places in flat buffers are unsupported; use --layout dist, "
        "or --only model");
  return arrange(slices, [&](int chunk, size_t, size_t) { return has_buckets && chunk == 0 ? size : INT64_MAX; });
}

bool depends_on_unknown_bucket_size(const std::vector<Buffer>& buffers, const Args& args) {
  const auto ends_unevenly = [](const Bucket& bucket) { return bucket.length % alignment != 0; };
  return !args.get("ddp_bucket_size").is_integer() && std::ranges::any_of(buffers, [&](const Buffer& buffer) {
    return std::any_of(buffer.begin(), buffer.end() - 1, ends_unevenly);
  });
}

void take_coalesced(std::vector<RankSlice>& slices, int stage, const Args& args, const Value& saved,
                    const TensorTree& tree) {
  if (saved.get("buckets_coalesced") != true)
    throw input_error(
        "expected coalesced buckets, as Megatron saves since 0.7, found {}; --only model reads the weights",
        describe(saved));
  for (const auto& [key, value] : saved.entries()) {
    if (!key.is_integer() && key != "buckets_coalesced")
      throw input_error("has {}, which is unsupported; --only model reads the weights", describe(key));
  }
  const std::vector<Buffer> buffers = buffers_of(slices, stage, args);
  check_length("the count of buffers", std::ssize(buffers), saved.entries().size() - 1);
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Value& flats = only_entry(saved.at(i)).second;
    if (flats.has("numel_unpadded"))
      check_length("the length of a buffer", length_of(buffers[i]), flats.at("numel_unpadded"));
    for (const char* slot : flat_slots)
      take_slot(slices, buffers[i], tree.tensors.at(flats.at(slot).as_tensor()), slot);
  }
}

void take_buckets(std::vector<RankSlice>& slices, const std::string& prefix, const TensorTree& tree) {
  const Value& recorded = tree.root.at(prefix + "per_bucket_numel_unpadded/shard_0_1").item(0);
  const std::vector<Buffer> buffers = arrange(slices, [&](int, size_t buffer, size_t bucket) {
    if (buffer >= recorded.items().size()) return INT64_MAX;
    const std::vector<Value>& lengths = only_entry(recorded.item(buffer)).second.items();
    return bucket < lengths.size() ? lengths[bucket].as_integer() : INT64_MAX;
  });
  check_length("the count of buffers", std::ssize(buffers), recorded.items().size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto& [dtypes, lengths] = only_entry(recorded.item(i));
    check_length("the count of buckets", std::ssize(buffers[i]), lengths.items().size());
    for (size_t b = 0; b < buffers[i].size(); ++b) {
      check_length("the length of a bucket", buffers[i][b].length, lengths.item(b));
      for (const char* slot : flat_slots) {
        const Value& flat = tree.root.at(bucket_key(prefix, i, dtypes, b) + slot);
        take_slot(slices, std::span(buffers[i]).subspan(b, 1), tree.tensors.at(flat.as_tensor()), slot);
      }
    }
  }
}

Value dtypes_of(const std::vector<RankSlice>& slices, const Args& args, bool as_text) {
  const DType own = slices.empty() ? DType::float32 : slices.front().weight.dtype;
  if (as_text) return fmt::format("param_torch:{}", name_of(own));
  const bool has_wide_gradients = args.get("accumulate_allreduce_grads_in_fp32") != false;
  return Value::tuple({torch_dtype(own), torch_dtype(has_wide_gradients ? DType::float32 : own)});
}

std::string flat_prefix(size_t chains, size_t chain, size_t holder) {
  return fmt::format("{}optimizer.distributed.dp_group_idx_{}.", chains > 1 ? fmt::format("chained_{}.", chain) : "",
                     holder);
}

std::string bucket_key(const std::string& prefix, size_t buffer, const Value& dtypes, size_t bucket) {
  const std::string types = dtypes.is_text()
                                ? dtypes.as_text()
                                : fmt::format("(torch.{}, torch.{})", dtypes.item(0).name(), dtypes.item(1).name());
  return fmt::format("{}gbuf_idx_{}.dtype_{}.bucket_idx_{}.", prefix, buffer, types, bucket);
}

Value add_flat(TorchWriter& archive, std::span<const Bucket> buckets, const std::vector<RankSlice>& slices,
               std::string_view slot) {
  std::vector<Region> regions;
  for (const Bucket& bucket : buckets) {
    int64_t end = 0;
    for (const auto& [i, start] : bucket.starts) {
      regions.push_back(TorchWriter::gap(start - end));
      regions.push_back(Region::whole(slices[i].slot(slot)));
      end = start + slices[i].weight.count();
    }
    regions.push_back(TorchWriter::gap(bucket.length - end));
  }
  const DType dtype = slices.empty() ? DType::float32 : slices.front().slot(slot).dtype;
  return archive.add(dtype, {length_of(buckets)}, std::move(regions));
}

int64_t length_of(std::span<const Bucket> buckets) {
  int64_t length = 0;
  for (const Bucket& bucket : buckets) length = checked_add(length, bucket.length);
  return length;
}

}  // namespace reshard::megatron
