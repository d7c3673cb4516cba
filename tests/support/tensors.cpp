#include "support/tensors.hpp"

#include <cmath>
#include <cstring>

namespace reshard::test {

Tensor SmallModel::counting(const std::string& name, const Dims& shape) {
  std::string bytes(count_of(shape) * sizeof(float), '\0');
  for (size_t at = 0; at < bytes.size(); at += sizeof(float)) std::memcpy(&bytes[at], &++last, sizeof(float));
  return Tensor::of(name, View::dense(catalog.add_bytes(bytes), 0, DType::float32, shape));
}

void SmallModel::add_optimizer() {
  Optimizer& optimizer = checkpoint.main().optimizer();
  optimizer.groups.push_back({Value::dict({{"lr", 0.1}, {"params", Value()}})});
  const Tensor step = counting("", {});
  for (const Tensor& parameter : checkpoint.main().tensors) {
    optimizer.groups.back().parameters.push_back(parameter.name);
    optimizer.tensors.emplace_back(step).name = parameter.name;
    optimizer.tensors.back().slot = "step";
    optimizer.tensors.emplace_back(counting(parameter.name, parameter.shape)).slot = "exp_avg";
  }
}

namespace {

/// A record that is made is asked for in odd lengths, as the engine may cut it anywhere.
std::string bytes_in(RecordId id, const Catalog& catalog) {
  const Record& record = catalog.records[id];
  if (!is_made(record.file)) return std::string(catalog.bytes_of(id).value_or(""));
  const auto read = [&](RecordId input, int64_t offset, std::span<char> into) {
    bytes_in(input, catalog).copy(into.data(), into.size(), offset);
  };
  std::string bytes(record.length, '\0');
  constexpr int64_t length = 13;
  for (int64_t at = 0; at < record.length; at += length)
    catalog.maker_of(record.file)
        .start()
        ->make(record.base + at, std::span(bytes).subspan(at, std::min(length, record.length - at)), {.bytes = read});
  return bytes;
}

}  // namespace

Numbers SmallModel::numbers_of(const Tensor& tensor) const {
  Numbers numbers(tensor.count(), NAN);
  for (const Piece& piece : tensor.pieces) {
    const std::string bytes = bytes_in(piece.record, catalog);
    for (int64_t element = 0; element < piece.box().count(); ++element) {
      int64_t from = piece.offset_bytes;
      int64_t to = 0;
      int64_t inner = piece.box().count();
      for (size_t axis = 0; axis < piece.axes.size(); ++axis) {
        inner /= piece.axes[axis].size;
        const int64_t index = element / inner % piece.axes[axis].size;
        from += index * piece.axes[axis].stride_bytes;
        to = to * tensor.shape[axis] + piece.axes[axis].begin + index;
      }
      std::memcpy(&numbers.at(to), &bytes.at(from), sizeof(float));
    }
  }
  return numbers;
}

std::map<std::string, std::pair<Dims, Numbers>> SmallModel::all() const {
  std::map<std::string, std::pair<Dims, Numbers>> found;
  for (const auto* tensors : {&checkpoint.main().tensors, &checkpoint.main().optimizer().tensors}) {
    for (const Tensor& tensor : *tensors) found[tensor.key()] = {tensor.shape, numbers_of(tensor)};
  }
  return found;
}

}  // namespace reshard::test
