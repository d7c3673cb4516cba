#include "formats/orbax/arrays.hpp"

#include "base/text.hpp"
#include "codec/zarr.hpp"
#include "codec/zstd_stream.hpp"

namespace reshard::orbax {
namespace {

constexpr int64_t most_chunks = int64_t{1} << 23;

struct Chunk {
  size_t array;
  Dims position;
  std::optional<Stored> stored;
};

template <class Work>
auto in_array(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (!is_bad_input(error) || !error.path().empty()) throw;
    throw Error(error.kind(), "", fmt::format("the array '{}': {}", name, error.problem()));
  }
}

class ArrayReader {
 public:
  ArrayReader(Store& store, const std::vector<std::string>& names, ArrayStyle style, Catalog& catalog)
      : store_(store), names_(names), style_(style), catalog_(catalog) {}

  std::vector<Tensor> read(Notes& notes) {
    read_metadata();
    for (size_t array = 0; array < arrays_.size(); ++array) in_array(names_[array], [&] { find_chunks(array); });
    follow_indices();
    std::vector<Stored> scalars;
    for (const Chunk& chunk : chunks_) {
      if (chunk.stored && arrays_[chunk.array].shape.empty()) scalars.push_back(*chunk.stored);
    }
    const std::vector<std::string> scalar_bytes = store_.read(scalars);

    std::vector<Tensor> tensors;
    for (size_t i = 0; i < names_.size(); ++i)
      tensors.push_back({.name = names_[i], .dtype = arrays_[i].dtype, .shape = arrays_[i].shape});
    auto next_scalar = scalar_bytes.begin();
    for (const Chunk& chunk : chunks_) {
      const bool is_scalar = chunk.stored && arrays_[chunk.array].shape.empty();
      in_array(names_[chunk.array], [&] { add(chunk, is_scalar ? &*next_scalar++ : nullptr, tensors[chunk.array]); });
    }
    for (Tensor& tensor : tensors) tensor.finish();
    if (!with_zeros_.empty()) {
      notes.unchecked("this release of Orbax leaves out chunks of zeros, so a lost one would not be noticed, in {}",
                      list_some(std::vector(with_zeros_.begin(), with_zeros_.end())));
    }
    return tensors;
  }

 private:
  void read_metadata() {
    const std::string key = zarr::metadata_key(style_.is_version_3);
    std::vector<Stored> places;
    for (const std::string& name : names_) {
      const std::optional<Stored> place = store_.find(fmt::format("{}/{}", name, key));
      if (!place) throw input_error("lacks the {} of the array '{}'; did the save or the copy finish?", key, name);
      places.push_back(*place);
    }
    for (const std::string& json : store_.read(places)) {
      const std::string& name = names_[arrays_.size()];
      arrays_.push_back(in_array(name, [&] { return zarr::parse_array(json, style_.is_version_3); }));
      const Dims grid = arrays_.back().grid();
      const int64_t across = grid.empty() ? 1 : count_of(Dims(grid.begin() + 1, grid.end()));
      streams_.push_back(std::make_shared<const ChunkedArray>(ChunkedArray{name, std::max<int64_t>(across, 1)}));
    }
  }

  void find_chunks(size_t array) {
    const int64_t count = count_of(arrays_[array].grid());
    if (count > most_chunks - std::ssize(chunks_)) throw input_error("the tree has more than {} chunks", most_chunks);
    for (const Dims& position : arrays_[array].positions()) {
      chunks_.push_back(
          {array, position, store_.find(fmt::format("{}/{}", names_[array], arrays_[array].key_of(position)))});
      if (!chunks_.back().stored) check_may_be_absent(chunks_.back());
    }
  }

  void check_may_be_absent(const Chunk& chunk) {
    const zarr::Array& array = arrays_[chunk.array];
    if (style_.has_every_chunk || !array.fills_with_zeros)
      throw input_error("its chunk {} is missing; did the save or the copy finish?", array.key_of(chunk.position));
    with_zeros_.insert(names_[chunk.array]);
  }

  void follow_indices() {
    std::vector<std::pair<Chunk*, Stored>> indexed;
    std::vector<Stored> tails;
    for (Chunk& chunk : chunks_) {
      if (!chunk.stored || !arrays_[chunk.array].has_index) continue;
      const int64_t size = chunk.stored->range.size();
      tails.push_back(chunk.stored->part({std::max<int64_t>(size - zarr::index_bytes, 0), size}));
      indexed.emplace_back(&chunk, *chunk.stored);
    }
    const std::vector<std::string> indices = store_.read(tails);
    for (size_t i = 0; i < indexed.size(); ++i) {
      Chunk& chunk = *indexed[i].first;
      const Stored& whole = indexed[i].second;
      in_array(names_[chunk.array], [&] {
        const std::optional<Range> data = zarr::parse_index(indices[i], whole.range.size() - zarr::index_bytes);
        chunk.stored = data ? std::optional(whole.part(*data)) : std::nullopt;
        if (!data) check_may_be_absent(chunk);
      });
    }
  }

  RecordId record_of(const Chunk& chunk, const Stored& stored, const std::string* scalar) {
    const zarr::Array& array = arrays_[chunk.array];
    const int64_t size = count_of(array.chunk_shape) * item_bytes(array.dtype);
    RecordId record = 0;
    if (scalar != nullptr) {
      record = catalog_.add_bytes(array.is_zstd ? unpack_zstd(*scalar, size) : *scalar);
    } else if (array.is_zstd) {
      record = catalog_.add({0, size,
                             catalog_.add_maker(zstd_chunk_maker(store_.add_record(stored), stored.range.size(), size,
                                                                 streams_[chunk.array]))});
    } else {
      record = store_.add_record(stored);
    }
    if (const int64_t found = catalog_.records[record].length; found != size)
      throw input_error("its chunk {} should have {} bytes, but has {}", array.key_of(chunk.position), size, found);
    return record;
  }

  void add(const Chunk& chunk, const std::string* scalar, Tensor& tensor) {
    const zarr::Array& array = arrays_[chunk.array];
    if (!chunk.stored && !zeros_) zeros_ = catalog_.add_bytes(std::string(16, '\0'));
    View view = View::dense(chunk.stored ? record_of(chunk, *chunk.stored, scalar) : zeros_.value_or(0), 0, array.dtype,
                            array.chunk_shape);
    if (!chunk.stored) std::ranges::fill(view.strides_bytes, 0);
    Dims origin;
    for (size_t axis = 0; axis < array.shape.size(); ++axis) {
      origin.push_back(chunk.position[axis] * array.chunk_shape[axis]);
      view.shape[axis] = std::min(view.shape[axis], array.shape[axis] - origin.back());
    }
    tensor.add(view, origin);
  }

  Store& store_;
  const std::vector<std::string>& names_;
  ArrayStyle style_;
  Catalog& catalog_;
  std::vector<zarr::Array> arrays_;
  std::vector<std::shared_ptr<const ChunkedArray>> streams_;
  std::vector<Chunk> chunks_;
  std::set<std::string> with_zeros_;
  std::optional<RecordId> zeros_;
};

}  // namespace

std::vector<Tensor> read_arrays(Store& store, const std::vector<std::string>& names, ArrayStyle style, Catalog& catalog,
                                Notes& notes) {
  return ArrayReader(store, names, style, catalog).read(notes);
}

}  // namespace reshard::orbax
