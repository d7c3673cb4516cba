#include "formats/megatron/dist_keys.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "formats/megatron/towers.hpp"
#include "transform/reshape.hpp"

namespace reshard::megatron {
namespace {

constexpr std::string_view stacked_experts = "mlp.experts.experts.";

std::optional<Dims> parse_dims(const std::string& text) {
  Dims dims;
  for (const std::string& part : split(text, '.')) {
    const std::optional<int64_t> number = parse_count(part);
    if (!number || *number > INT32_MAX) return std::nullopt;
    dims.push_back(*number);
  }
  return dims;
}

std::string dotted_dims(const Dims& dims) {
  std::vector<std::string> parts;
  for (const int64_t number : dims) parts.push_back(std::to_string(number));
  return join(parts, ".");
}

/// Numbers that the key lacks are taken from `next`.
std::string name_in(const std::string& key, const std::function<int64_t()>& next) {
  for (const std::string_view stack : tower_stacks) {
    if (std::string rest = key; key.starts_with(stack) && !take_number(rest, stack))
      return fmt::format("{}{}.{}", stack, next(), key.substr(stack.size()));
  }
  Name name = Name::parse(key);
  if (!name.layer && !key.starts_with(layers_prefix)) return key;
  if (!name.layer) name = {next(), std::nullopt, key.substr(layers_prefix.size())};
  if (name.rest.starts_with(stacked_experts)) {
    name.rest.erase(0, stacked_experts.size());
    const size_t dot = name.rest.find('.');
    const std::optional<int64_t> numbered = parse_count(name.rest.substr(0, dot));
    if (numbered) name.rest.erase(0, dot + 1);
    name.expert = numbered ? *numbered : next();
  }
  return with_local_norms(name.text());
}

void unstack_into(const Tensor& tensor, size_t axes, Stacked& at, std::vector<Tensor>& tensors) {
  if (at.place.size() == axes) {
    tensors.emplace_back(tensor).name = at.name();
    return;
  }
  at.place.push_back(0);
  for (int64_t index = 0; index < tensor.shape[0]; ++index) {
    at.place.back() = index;
    unstack_into(element(tensor, index), axes, at, tensors);
  }
  at.place.pop_back();
}

}  // namespace

std::optional<Stacked> Stacked::of_object(const std::string& item_key) {
  constexpr std::string_view mark = "/shard_";
  const size_t at = item_key.rfind(mark);
  if (at == std::string::npos) return std::nullopt;
  const std::vector<std::string> halves = split(item_key.substr(at + mark.size()), '_');
  const std::optional<Dims> place = halves.size() == 2 ? parse_dims(halves[0]) : std::nullopt;
  const std::optional<Dims> shape = halves.size() == 2 ? parse_dims(halves[1]) : std::nullopt;
  if (!place || !shape) return std::nullopt;
  return Stacked{item_key.substr(0, at), *place, *shape};
}

std::string Stacked::object_key() const {
  return place.empty() ? key + "/shard_0_1"
                       : fmt::format("{}/shard_{}_{}", key, dotted_dims(place), dotted_dims(shape));
}

std::string Stacked::name() const {
  size_t axis = 0;
  return name_in(key, [&] {
    if (axis == place.size()) throw input_error("'{}' lacks an axis for its layers or experts", key);
    return place[axis++];
  });
}

Stacked stacked_of(const Name& name, const Args& args, const Scheme& scheme, bool numbers_layers) {
  for (const std::string_view stack : tower_stacks) {
    std::string rest = name.rest;
    if (const std::optional<int64_t> number = take_number(rest, stack))
      return {std::string(stack) + rest, {*number}, {scheme.length_of(stack)}};
  }
  const std::string prefix(scheme.has_tower() && !is_of_tower(name.rest) ? language_prefix : "");
  if (!name.layer) return {prefix + name.rest};
  Stacked stacked{std::string(layers_prefix)};
  if (numbers_layers || name.is_of_mtp()) {
    stacked.key = with_older_mtp(Name{.layer = name.layer, .stack = name.stack, .block = name.block}.text());
  } else {
    stacked.place.push_back(*name.layer);
    stacked.shape.push_back(args.count("num_layers"));
  }
  if (name.expert) {
    stacked.key += stacked_experts;
    stacked.place.push_back(*name.expert);
    stacked.shape.push_back(args.count("num_experts"));
  }
  stacked.key = prefix + stacked.key + scheme.in_dist(name).rest;
  return stacked;
}

size_t stacked_axes(const std::string& key) {
  size_t axes = 0;
  name_in(key, [&] { return ++axes; });
  return axes;
}

std::vector<Tensor> unstack(const Tensor& stacked) {
  constexpr int64_t most = 1 << 20;
  const size_t axes = stacked_axes(stacked.name);
  if (axes != 0 && (stacked.shape.size() <= axes || stacked.count() == 0 ||
                    count_of(Dims(stacked.shape.begin(), stacked.shape.begin() + static_cast<int64_t>(axes))) > most)) {
    throw input_error("'{}' has the shape {}, which is not a stack of layers", stacked.key(), to_string(stacked.shape));
  }
  std::vector<Tensor> tensors;
  Stacked at{stacked.name};
  unstack_into(stacked, axes, at, tensors);
  return tensors;
}

Tensor from_flat_blocks(const Tensor& stored, const Dims& shape) {
  Dims block;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    block.push_back(shape[axis] / std::max<int64_t>(stored.shape[axis], 1));
  const auto spans_blocks = [](const Piece& piece) { return piece.box().count() != piece.axes.back().size; };
  if (stored.count() != count_of(shape) || count_of(block) != stored.shape.back() ||
      std::ranges::any_of(stored.pieces, spans_blocks)) {
    throw input_error("'{}' has the shape {}, which is not a grid of flat blocks of {}", stored.key(),
                      to_string(stored.shape), to_string(shape));
  }
  Tensor tensor{stored.name, stored.slot, stored.dtype, shape};
  for (const Piece& piece : stored.pieces) {
    const Piece::Axis& along = piece.axes.back();
    Box whole{{}, block};
    for (size_t axis = 0; axis < shape.size(); ++axis) whole.origin.push_back(piece.axes[axis].begin * block[axis]);
    View view{piece.record, piece.stored, piece.signs, piece.offset_bytes};
    for (const Box& box : boxes_of_flat_range(whole, {along.begin, along.begin + along.size})) {
      view.shape = box.shape;
      view.strides_bytes = dense_strides(box.shape, along.stride_bytes);
      tensor.add(view, box.origin);
      view.offset_bytes += box.count() * along.stride_bytes;
    }
  }
  tensor.finish();
  return tensor;
}

}  // namespace reshard::megatron
