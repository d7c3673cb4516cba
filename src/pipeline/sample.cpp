#include "pipeline/sample.hpp"

#include <algorithm>
#include <cstring>

#include "base/endian.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

constexpr int64_t sample_step = 1000;
constexpr int64_t float_bytes = 4;

/// Nearly square, with rows of a power of two.
Dims matrix_of(int64_t bytes) {
  const int64_t count = std::max<int64_t>(bytes / float_bytes, 1);
  int64_t columns = 1;
  while (columns < 4096 && 4 * columns * columns <= count) columns *= 2;
  return {divide_up(count, columns), columns};
}

/// Float32 values between 2^-7 and 2^-5, which pass for weights and for either moment.
uint32_t noise_at(uint64_t index) {
  uint64_t mixed = (index + 1) * 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93;
  return 0x3c000000 | static_cast<uint32_t>(mixed >> 40);
}

class NoiseCursor final : public Maker::Cursor {
 public:
  [[nodiscard]] Range reach() const override { return {0, INT64_MAX}; }
  void make(int64_t offset, std::span<char> buffer, const Maker::Read& /*read*/) override {
    ensure(offset % 4 == 0 && buffer.size() % 4 == 0, "noise to be read in whole elements");
    for (size_t i = 0; i < buffer.size() / 4; ++i) {
      const uint32_t bits = noise_at(static_cast<uint64_t>(offset) / 4 + i);
      std::memcpy(buffer.data() + 4 * i, &bits, 4);
    }
  }
};

/// An endless run of those.
class NoiseMaker final : public Maker {
 public:
  [[nodiscard]] std::vector<RecordId> inputs() const override { return {}; }
  [[nodiscard]] std::unique_ptr<Cursor> start() const override { return std::make_unique<NoiseCursor>(); }
  [[nodiscard]] int64_t cursor_bytes() const override { return 0; }
};

class Noise {
 public:
  explicit Noise(Catalog& catalog) : catalog_(catalog), file_(catalog.add_maker(std::make_shared<NoiseMaker>())) {}

  Tensor next(std::string name, const Dims& shape) {
    const int64_t bytes = checked_multiply(count_of(shape), float_bytes);
    const RecordId record = catalog_.add({used_bytes_, bytes, file_});
    used_bytes_ += bytes;
    return Tensor::of(std::move(name), View::dense(record, 0, DType::float32, shape));
  }

 private:
  Catalog& catalog_;
  FileId file_;
  int64_t used_bytes_ = 0;
};

void add_adamw(Checkpoint& checkpoint, Noise& noise, Catalog& catalog) {
  ParameterGroup group{Value::dict({{"lr", 1e-3},
                                    {"betas", Value::tuple({0.9, 0.999})},
                                    {"eps", 1e-8},
                                    {"weight_decay", 0.01},
                                    {"amsgrad", false},
                                    {"params", Value()}})};
  std::string step_bytes;
  append(step_bytes, static_cast<float>(sample_step));
  const View step = View::dense(catalog.add_bytes(step_bytes), 0, DType::float32, {});
  for (const Tensor& weight : checkpoint.main().tensors) {
    group.parameters.push_back(weight.name);
    for (const std::string_view slot : {"step", "exp_avg", "exp_avg_sq"}) {
      Tensor tensor = slot == "step" ? Tensor::of(weight.name, step) : noise.next(weight.name, weight.shape);
      tensor.slot = slot;
      checkpoint.main().optimizer().tensors.push_back(std::move(tensor));
    }
  }
  checkpoint.main().optimizer().groups.push_back(std::move(group));
}

}  // namespace

Checkpoint make_sample(const SampleRequest& request, Catalog& catalog) {
  const int64_t model_bytes = request.size_bytes / (request.with_optimizer ? 3 : 1);
  if (request.largest_bytes > model_bytes) {
    throw usage_error("--largest must be at most {}, the model's share of --size", format_size(model_bytes));
  }
  const int64_t layer_share = model_bytes - request.largest_bytes.value_or(0);
  const int64_t layers = request.layers.value_or(std::max<int64_t>(layer_share / (16 * mib), 2));
  const int64_t layer_bytes = layer_share / (layers + (request.largest_bytes ? 0 : 1));

  std::vector<NamedShape> weights{{"embed.weight", matrix_of(request.largest_bytes.value_or(layer_bytes))}};
  const Dims shape = matrix_of(layer_bytes);
  for (int64_t layer = 0; layer < layers; ++layer) {
    weights.push_back({fmt::format("layers.{}.weight", layer), shape});
    weights.push_back({fmt::format("layers.{}.bias", layer), {shape[0]}});
  }
  return make_sample(weights, request.with_optimizer, catalog);
}

Checkpoint make_sample(const std::vector<NamedShape>& weights, bool with_optimizer, Catalog& catalog) {
  Checkpoint checkpoint{.format = "sample", .step = sample_step};
  Noise noise(catalog);
  for (const auto& [name, shape] : weights) checkpoint.main().tensors.push_back(noise.next(name, shape));
  if (with_optimizer) add_adamw(checkpoint, noise, catalog);
  return checkpoint;
}

}  // namespace reshard
