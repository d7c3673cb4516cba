#include "pytorch/master_check.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/cast.hpp"

namespace reshard {
namespace {

constexpr int64_t sample_length = 16;

/// Some values that follow each other in a file.
struct Sample {
  const SourceFile* file = nullptr;
  int64_t offset = 0;
  int64_t count = 0;
  DType dtype = DType::float32;
  std::string bytes;

  [[nodiscard]] double at(int64_t index) const {
    double value = 0;
    cast_elements(dtype, bytes.data() + index * item_bytes(dtype), DType::float64, reinterpret_cast<char*>(&value), 1);
    return value;
  }
};

class Sampler {
 public:
  explicit Sampler(Source& source) : source_(source) {
    for (const SourceFile* file : source.used()) files_.emplace(file->id, file);
  }

  /// Without a file if the values do not lie plainly in one.
  [[nodiscard]] Sample locate(const Tensor& tensor, const Dims& origin) const {
    const Box point{origin, Dims(origin.size(), 1)};
    const std::span<const Piece> near = tensor.pieces_near(point);
    const auto piece =
        std::ranges::find_if(near, [&](const Piece& p) { return intersect(p.box(), point).count() != 0; });
    if (origin.empty() || piece == near.end() || piece->stored == DType::float64 || !is_castable(piece->stored))
      return {};
    const Record& record = source_.catalog().records[piece->record];
    const Piece::Axis& last = piece->axes.back();
    const auto [first, end] = files_.equal_range(record.file);
    const auto file = std::find_if(first, end, [&](const auto& entry) {
      return record.base >= entry.second->base && record.base < entry.second->base + entry.second->size;
    });
    if (file == end || last.stride_bytes != item_bytes(piece->stored)) return {};
    int64_t offset = record.base - file->second->base + piece->offset_bytes;
    for (size_t axis = 0; axis < origin.size(); ++axis)
      offset += (origin[axis] - piece->axes[axis].begin) * piece->axes[axis].stride_bytes;
    return {file->second, offset, std::min(sample_length, last.begin + last.size - origin.back()), piece->stored};
  }

  void read(std::vector<Sample>& samples) const {
    std::map<const SourceFile*, std::vector<Sample*>> by_file;
    SourceFiles files;
    for (Sample& sample : samples) {
      if (by_file[sample.file].empty()) files.push_back(sample.file);
      by_file[sample.file].push_back(&sample);
    }
    const auto found = source_.scan(files, [&](const SourceFile& file, const Window& bytes) {
      std::vector<std::string> runs;
      for (const Sample* sample : by_file.at(&file))
        runs.push_back(bytes.part(sample->offset, sample->count * item_bytes(sample->dtype), "a weight").read_all());
      return runs;
    });
    for (size_t i = 0; i < files.size(); ++i) {
      for (size_t k = 0; k < found[i].size(); ++k) by_file[files[i]][k]->bytes = found[i][k];
    }
  }

 private:
  Source& source_;
  std::multimap<FileId, const SourceFile*> files_;
};

/// By more than the last place of bfloat16, and than the smallest step of float16.
bool are_apart(double master, double weight) { return std::abs(master - weight) > std::abs(master) / 128 + 1e-7; }

}  // namespace

void check_masters(const std::vector<MasterAndWeight>& pairs, Source& source, std::string_view remedy) {
  const Sampler sampler(source);
  std::vector<Sample> samples;  // Of a master and of its weight, in turn.
  std::vector<const Tensor*> sampled;
  for (const auto& [master, weight] : pairs) {
    for (const Piece& piece : weight->pieces) {
      const std::array pair{sampler.locate(*master, piece.box().origin), sampler.locate(*weight, piece.box().origin)};
      if (pair[0].file == nullptr || pair[1].file == nullptr) continue;
      samples.insert(samples.end(), pair.begin(), pair.end());
      sampled.push_back(weight);
    }
  }
  sampler.read(samples);
  for (size_t i = 0; i < sampled.size(); ++i) {
    const Sample& master = samples[2 * i];
    const Sample& weight = samples[2 * i + 1];
    for (int64_t k = 0; k < std::min(master.count, weight.count); ++k) {
      if (!are_apart(master.at(k), weight.at(k))) continue;
      throw file_error(master.file->path, "should hold a master weight near {:.4g} for '{}', but holds {:.4g}; {}",
                       weight.at(k), sampled[i]->name, master.at(k), remedy);
    }
  }
}

}  // namespace reshard
