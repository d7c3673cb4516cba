#include "pytorch/master_check.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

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

using Look = std::function<void(const Tensor& weight, const SourceFile& file_of_master, double master, double value)>;

void sample_masters(const std::vector<MasterAndWeight>& pairs, Source& source, Sampling sampling, const Look& look) {
  const Sampler sampler(source);
  std::vector<Sample> samples;  // Of a master and of its weight, in turn.
  std::vector<const Tensor*> sampled;
  std::set<RecordId> records;
  const bool goes_by_record = sampling == Sampling::each_record_of_masters;
  for (const auto& [master, weight] : pairs) {
    for (const Piece& piece : (goes_by_record ? master : weight)->pieces) {
      if (goes_by_record && records.contains(piece.record)) continue;
      const std::array pair{sampler.locate(*master, piece.box().origin), sampler.locate(*weight, piece.box().origin)};
      if (pair[0].file == nullptr || pair[1].file == nullptr) continue;
      samples.insert(samples.end(), pair.begin(), pair.end());
      sampled.push_back(weight);
      records.insert(piece.record);
    }
  }
  sampler.read(samples);
  for (size_t i = 0; i < sampled.size(); ++i) {
    const Sample& master = samples[2 * i];
    const Sample& weight = samples[2 * i + 1];
    for (int64_t k = 0; k < std::min(master.count, weight.count); ++k)
      look(*sampled[i], *master.file, master.at(k), weight.at(k));
  }
}

}  // namespace

void check_masters(const std::vector<MasterAndWeight>& pairs, Source& source, std::string_view remedy,
                   Sampling sampling) {
  for (const auto& [master, weight] : pairs) {
    if (!is_castable(master->dtype))
      throw input_error("expected a floating master weight for '{}', found {}; {}", weight->name,
                        name_of(master->dtype), remedy);
  }
  sample_masters(
      pairs, source, sampling, [&](const Tensor& weight, const SourceFile& file, double master, double value) {
        if (are_apart(master, value))
          throw file_error(file.path, "should hold a master weight near {:.4g} for '{}', but holds {:.4g}; {}", value,
                           weight.name, master, remedy);
      });
}

bool are_remainders(const std::vector<MasterAndWeight>& pairs, Source& source) {
  if (std::ranges::any_of(pairs, [](const MasterAndWeight& pair) { return pair.master->dtype == DType::int16; }))
    return true;
  bool are_whole = true;
  bool differ = false;
  sample_masters(pairs, source, Sampling::each_piece_of_weights,
                 [&](const Tensor&, const SourceFile&, double master, double value) {
                   are_whole = are_whole && master == std::floor(master) && master >= INT16_MIN && master <= INT16_MAX;
                   differ = differ || are_apart(master, value);
                 });
  return are_whole && differ;
}

}  // namespace reshard
