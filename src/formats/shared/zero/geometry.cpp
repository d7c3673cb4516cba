#include "formats/shared/zero/geometry.hpp"

namespace reshard::zero {

std::vector<FlatParameter> parameters_of(const Value& shapes) {
  std::vector<FlatParameter> members;
  for (const auto& [key, shape] : shapes.entries()) members.push_back({key.as_text(), shape.as_dims()});
  return members;
}

void align(std::span<FlatParameter> members, int64_t alignment) {
  for (FlatParameter& member : members) {
    const int64_t count = count_of(member.shape);
    member.padding = &member == &members.back() ? 0 : round_up(count, alignment) - count;
  }
}

int64_t flat_count(std::span<const FlatParameter> members) {
  int64_t count = 0;
  for (const FlatParameter& member : members)
    count = checked_add(count, checked_add(count_of(member.shape), member.padding));
  return count;
}

std::vector<size_t> members_touched(std::span<const FlatParameter> members, int64_t world, int64_t rank) {
  const int64_t length = partition_length(flat_count(members), world);
  std::vector<size_t> touched;
  int64_t start = 0;
  for (size_t i = 0; i < members.size(); start += flat_count(members.subspan(i++, 1))) {
    if (!Range{start, start + count_of(members[i].shape)}.within({rank * length, (rank + 1) * length}).empty())
      touched.push_back(i);
  }
  return touched;
}

bool is_kept_whole(const std::string& slot, const Value& group, const Value& config) {
  const Value options = config.get("zero_optimization");
  const Value device = options.get("offload_optimizer").get("device");
  const bool is_offloaded = options.get("cpu_offload") == true || (device.is_text() && device != "none");
  return slot == "momentum_buffer" && group.get("use_muon") == true && !is_offloaded;
}

std::vector<size_t> round_robin_order(size_t count, int64_t world) {
  std::vector<size_t> order;
  for (size_t first = 0; order.size() < count; ++first) {
    for (size_t position = first; position < count; position += world) order.push_back(position);
  }
  return order;
}

std::vector<std::string> with_round_robin(const std::vector<std::string>& keys, int64_t world) {
  std::vector<std::string> flat;
  for (const size_t position : round_robin_order(keys.size(), world)) flat.push_back(keys[position]);
  return flat;
}

std::vector<std::string> without_round_robin(const std::vector<std::string>& keys, int64_t world) {
  std::vector<std::string> original(keys.size());
  auto key = keys.begin();
  for (const size_t position : round_robin_order(keys.size(), world)) original[position] = *key++;
  return original;
}

std::vector<std::vector<FlatParameter>> sub_groups_of(std::span<const FlatParameter> members, const Value& dtypes,
                                                      int64_t world, int64_t size) {
  std::vector<std::vector<FlatParameter>> sub_groups;
  int64_t filled = size;
  for (const FlatParameter& member : members) {
    if (filled >= size || dtypes.get(member.key) != dtypes.get(sub_groups.back().back().key)) {
      sub_groups.emplace_back();
      filled = 0;
    }
    sub_groups.back().push_back(member);
    filled += divide_up(count_of(member.shape), world);
  }
  return sub_groups;
}

}  // namespace reshard::zero
