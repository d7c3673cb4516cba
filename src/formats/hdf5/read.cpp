#include <algorithm>
#include <map>

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/torch_archive.hpp"
#include "formats/hdf5/description.hpp"
#include "formats/hdf5/hdf5.hpp"
#include "formats/hdf5/library.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard::hdf5 {
namespace {

constexpr int64_t largest_inline_tensor = 16;
constexpr int64_t slab_bytes = 8 * mib;
/// h5repack's chunks have up to 32 MiB, and one that does not fit would be unpacked again for each slab.
constexpr size_t chunk_cache_bytes = 33 * mib;

struct Contents {
  Value description;
  StoredViews stored;  ///< Parallel to the description's tensors.

  auto fields() { return std::tie(description, stored); }
};

void check_crc(const std::string& path, std::string_view bytes, uint32_t crc) {
  if (const uint32_t found = crc32_of(bytes); crc != 0 && found != crc) {
    throw Error(ErrorKind::checksum, "",
                fmt::format("{} should have the CRC-32 {:08x}, but has {:08x}; restore the file from a copy", path, crc,
                            found));
  }
}

class Reader {
 public:
  Reader(const Window& window, const ReadOptions& options)
      : window_(window),
        options_(options),
        bytes_{window.length, [this](int64_t at, std::span<char> into) { read_bytes(at, into); }},
        h5_(bytes_),
        file_(h5_.own(::H5Fopen("checkpoint", H5F_ACC_RDONLY, h5_.access()), "open it")) {}

  Contents read() {
    check_version();
    const std::string crcs = read_array(crcs_path, DType::uint32);
    const std::string pickled = read_array(description_path, DType::uint8);
    if (crcs.empty()) throw input_error("expected checksums in {}, found none", crcs_path);
    check_crc(description_path, pickled, load<uint32_t>(&crcs[crcs.size() - 4]));
    Contents contents{unpickle_description(pickled)};
    const std::vector<Value>& entries = contents.description.at("tensors").items();
    if (crcs.size() / 4 != entries.size() + 1)
      throw input_error("lists {} tensors, but has {} checksums", entries.size(), crcs.size() / 4);

    std::map<std::string, View> by_path;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Tensor tensor = tensor_of_entry(entries[i]);
      const std::string& path = entries[i].at("path").as_text();
      const auto first = entries[i].has("same_as") ? by_path.find(entries[i].at("same_as").as_text()) : by_path.end();
      const View view = first != by_path.end()
                            ? first->second
                            : View::dense(locate(path, tensor, load<uint32_t>(&crcs[4 * i]),
                                                 is_wanted(entries[i], options_.parts), contents.stored.catalog),
                                          0, tensor.dtype, tensor.shape);
      contents.stored.views.push_back(by_path[path] = view);
    }
    return contents;
  }

 private:
  /// The library reads ahead, also past the end.
  void read_bytes(int64_t at, std::span<char> into) const {
    const Range there = Range{at, checked_add(at, std::ssize(into))}.within({0, window_.length});
    std::ranges::fill(into.subspan(there.size()), 0);
    if (!there.empty()) window_.files->read(window_.file, window_.base + at, into.first(there.size()));
  }

  void check_version() {
    if (h5_.check(::H5Aexists(file_, version_attribute), "read its attributes") == 0)
      throw input_error("is an HDF5 file without the attribute {}, so reshard did not write it", version_attribute);
    const Handle attribute = h5_.own(::H5Aopen(file_, version_attribute, H5P_DEFAULT), "read its version");
    int64_t found = 0;
    if (::H5Sget_simple_extent_npoints(h5_.own(::H5Aget_space(attribute), "read its version")) == 1)
      h5_.check(::H5Aread(attribute, H5T_NATIVE_INT64, &found), "read its version");
    if (found != version)
      throw input_error("has version {}, but this reshard reads version {}; upgrade reshard", found, version);
  }

  /// Links to other files, and data that lies in them, would lead outside the checkpoint.
  Handle open(const std::string& path, DType dtype) {
    const std::string what = fmt::format("open the dataset {}", path);
    const Handle access = h5_.own(::H5Pcreate(H5P_DATASET_ACCESS), what);
    const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t, void*) { return -1; };
    h5_.check(::H5Pset_elink_cb(access, refuse, nullptr), what);
    h5_.check(::H5Pset_chunk_cache(access, 12'421, chunk_cache_bytes, 1), what);
    Handle dataset = h5_.own(::H5Dopen2(file_, path.c_str(), access), what);
    const Handle creation = h5_.own(::H5Dget_create_plist(dataset), what);
    if (::H5Pget_layout(creation) == H5D_VIRTUAL || ::H5Pget_external_count(creation) != 0)
      throw input_error("keeps {} in another file; copy the data in with h5repack", path);
    if (::H5Pall_filters_avail(creation) <= 0)
      throw input_error("has {} in a compression that HDF5 does not have built in; use h5repack -f GZIP=1", path);
    if (::H5Tequal(h5_.own(::H5Dget_type(dataset), what), h5_.type_of(dtype)) <= 0)
      throw input_error("should have {} as {}, but has another type", path, name_of(dtype));
    return dataset;
  }

  Dims shape_of(hid_t dataset) {
    const Handle space = h5_.own(::H5Dget_space(dataset), "read a shape");
    std::vector<hsize_t> sizes(h5_.check(::H5Sget_simple_extent_ndims(space), "read a shape"));
    h5_.check(::H5Sget_simple_extent_dims(space, sizes.data(), nullptr), "read a shape");
    return {sizes.begin(), sizes.end()};
  }

  std::string read_box(hid_t dataset, DType dtype, const Box& box, const std::string& path) {
    const std::string what = "read " + path;
    const Handle space = h5_.own(::H5Dget_space(dataset), what);
    const std::vector<hsize_t> origin(box.origin.begin(), box.origin.end());
    const std::vector<hsize_t> shape(box.shape.begin(), box.shape.end());
    if (!shape.empty())
      h5_.check(::H5Sselect_hyperslab(space, H5S_SELECT_SET, origin.data(), nullptr, shape.data(), nullptr), what);
    std::string bytes(static_cast<size_t>(box.count() * item_bytes(dtype)), '\0');
    if (!bytes.empty())
      h5_.check(::H5Dread(dataset, h5_.type_of(dtype), h5_.space_of(box.shape), space, H5P_DEFAULT, bytes.data()),
                what);
    return bytes;
  }

  std::string read_array(const std::string& path, DType dtype) {
    const Handle dataset = open(path, dtype);
    const Dims shape = shape_of(dataset);
    if (count_of(shape) > std::min(gib, 200 * window_.length))
      throw input_error("has {} elements in {}, which is past the limit", count_of(shape), path);
    return read_box(dataset, dtype, Box::whole(shape), path);
  }

  RecordId locate(const std::string& path, const Tensor& tensor, uint32_t crc, bool is_wanted, Catalog& catalog) {
    const Handle dataset = open(path, tensor.dtype);
    if (const Dims found = shape_of(dataset); found != tensor.shape)
      throw input_error("should have {} in the shape {}, but has {}", path, to_string(tensor.shape), to_string(found));
    const int64_t size = tensor.size_bytes();
    const Box whole = Box::whole(tensor.shape);
    if (size <= (path.starts_with("/files/") ? largest_side_file_in_memory(tensor.name) : largest_inline_tensor)) {
      const std::string bytes = read_box(dataset, tensor.dtype, whole, path);
      check_crc(path, bytes, crc);
      return catalog.add_bytes(bytes);
    }
    if (const haddr_t offset = ::H5Dget_offset(dataset); offset != HADDR_UNDEF)
      return catalog.add(window_.part(static_cast<int64_t>(offset), size, path).record(crc));
    if (options_.only_listed || !is_wanted) return catalog.add({0, size, skipped_file});
    if (size / most_expansion > window_.length)
      throw input_error("would unpack {} to {}, which is past the limit", path, format_size(size));

    Record unpacked = window_.files->spill([&](const auto& emit) {
      const int64_t step = slab_bytes / item_bytes(tensor.dtype);
      for (int64_t first = 0; first < tensor.count(); first += step) {
        for (const Box& box : boxes_of_flat_range(whole, {first, std::min(first + step, tensor.count())}))
          emit(read_box(dataset, tensor.dtype, box, path));
      }
    });
    unpacked.crc = crc;
    return catalog.add(unpacked);
  }

  /// A little more than deflate can reach.
  static constexpr int64_t most_expansion = 1100;

  Window window_;
  const ReadOptions& options_;
  Bytes bytes_;
  Library h5_;
  Handle file_;
};

}  // namespace

bool is_built() { return true; }

Checkpoint read(Source& source, const ReadOptions& options) {
  const SourceFiles files = files_in(source);
  Contents contents = source.scan_one(
      *files.front(), [&](const SourceFile&, const Window& window) { return Reader(window, options).read(); });
  contents.stored.move_into(source.catalog());
  return blame(files.front()->path, [&] {
    std::vector<Tensor> tensors;
    for (const View& view : contents.stored.views) {
      Tensor& tensor = tensors.emplace_back(tensor_of_entry(contents.description.at("tensors").item(tensors.size())));
      tensor.add(view, Dims(view.shape.size(), 0));
      tensor.finish();
    }
    return checkpoint_of(contents.description, std::move(tensors));
  });
}

}  // namespace reshard::hdf5
