#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "formats/hdf5/description.hpp"
#include "formats/hdf5/hdf5.hpp"
#include "formats/hdf5/library.hpp"
#include "storage/path.hpp"

namespace reshard::hdf5 {
namespace {

constexpr hsize_t alignment = 64;
constexpr std::string_view building = "build the file's skeleton";

/// A file of which only the pages that were written take memory.
class SparseFile {
 public:
  void write(int64_t offset, std::string_view bytes) {
    for (int64_t page = offset / page_bytes; page * page_bytes < offset + std::ssize(bytes); ++page) {
      const Range part = Range{offset, offset + std::ssize(bytes)}.within({page * page_bytes, (page + 1) * page_bytes});
      bytes.copy(pages_[page].data() + part.begin % page_bytes, part.size(), part.begin - offset);
    }
  }

  void read(int64_t offset, std::span<char> into) const {
    std::ranges::fill(into, 0);
    const Range wanted{offset, offset + std::ssize(into)};
    for (auto page = pages_.lower_bound(offset / page_bytes);
         page != pages_.end() && page->first * page_bytes < wanted.end; ++page) {
      const Range part = wanted.within({page->first * page_bytes, (page->first + 1) * page_bytes});
      std::copy_n(page->second.data() + part.begin % page_bytes, part.size(), into.data() + (part.begin - offset));
    }
  }

 private:
  static constexpr int64_t page_bytes = 512;
  std::map<int64_t, std::array<char, page_bytes>> pages_;
};

/// Nothing in it depends on the time, so equal checkpoints give equal bytes.
class Builder {
 public:
  explicit Builder(Bytes& bytes)
      : h5_(bytes),
        file_(create_file()),
        for_groups_(untimed(H5P_GROUP_CREATE)),
        for_data_(untimed(H5P_DATASET_CREATE)) {
    h5_.check(::H5Pset_layout(for_data_, H5D_CONTIGUOUS), building);
    h5_.check(::H5Pset_alloc_time(for_data_, H5D_ALLOC_TIME_EARLY), building);
    h5_.check(::H5Pset_fill_time(for_data_, H5D_FILL_TIME_NEVER), building);
    set_attribute(file_, version_attribute, h5_.type_of(DType::int64), &version);
  }

  /// Returns where its bytes go, unless it has none.
  std::optional<int64_t> add(const std::string& path, const Tensor& tensor) {
    make_group(parent_of(path));
    const Handle dataset = h5_.own(::H5Dcreate2(file_, path.c_str(), h5_.type_of(tensor.dtype),
                                                h5_.space_of(tensor.shape), H5P_DEFAULT, for_data_, H5P_DEFAULT),
                                   fmt::format("make the dataset '{}'", path));
    set_text(dataset, "dtype", name_of(tensor.dtype));
    if (contains_escapes(path) && !tensor.name.empty()) set_text(dataset, "name", tensor.name);
    return tensor.count() == 0 ? std::nullopt : std::optional(static_cast<int64_t>(::H5Dget_offset(dataset)));
  }

  void link(const std::string& path, const std::string& same_as) {
    h5_.check(::H5Lcreate_hard(file_, same_as.c_str(), file_, path.c_str(), H5P_DEFAULT, H5P_DEFAULT), building);
  }

  void flush() { h5_.check(::H5Fflush(file_, H5F_SCOPE_LOCAL), building); }

 private:
  static bool contains_escapes(const std::string& path) { return path.find('%') != std::string::npos; }

  Handle untimed(hid_t kind) {
    Handle list = h5_.own(::H5Pcreate(kind), building);
    h5_.check(::H5Pset_obj_track_times(list, false), building);
    return list;
  }

  /// The format of HDF5 1.8 has checksums on all its own structures.
  Handle create_file() {
    const Handle access = h5_.access();
    h5_.check(::H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18), building);
    h5_.check(::H5Pset_alignment(access, 1, alignment), building);
    return h5_.own(::H5Fcreate("skeleton", H5F_ACC_TRUNC, untimed(H5P_FILE_CREATE), access), building);
  }

  void make_group(const std::string& path) {
    if (path == "/" || !groups_.insert(path).second) return;
    make_group(parent_of(path));
    std::ignore = h5_.own(::H5Gcreate2(file_, path.c_str(), H5P_DEFAULT, for_groups_, H5P_DEFAULT), building);
  }

  void set_attribute(hid_t object, const char* name, hid_t type, const void* value) {
    const Handle attribute =
        h5_.own(::H5Acreate2(object, name, type, h5_.space_of({}), H5P_DEFAULT, H5P_DEFAULT), building);
    h5_.check(::H5Awrite(attribute, type, value), building);
  }

  void set_text(hid_t object, const char* name, std::string_view text) {
    const Handle type = h5_.own(::H5Tcreate(H5T_STRING, text.size()), building);
    h5_.check(::H5Tset_strpad(type, H5T_STR_NULLPAD), building);
    h5_.check(::H5Tset_cset(type, H5T_CSET_UTF8), building);
    set_attribute(object, name, type, text.data());
  }

  Library h5_;
  Handle file_;
  Handle for_groups_;
  Handle for_data_;
  std::set<std::string> groups_;
};

FileContent describe_file(const Checkpoint& checkpoint) {
  const std::vector<Dataset> datasets = datasets_of(checkpoint);
  std::string description = pickle_description(checkpoint, datasets);
  const size_t of_description = datasets.size();
  const size_t of_crcs = of_description + 1;
  SparseFile skeleton;
  Bytes bytes{0, std::bind_front(&SparseFile::read, &skeleton), std::bind_front(&SparseFile::write, &skeleton)};
  std::map<int64_t, size_t> by_offset;
  {
    Builder builder(bytes);
    for (size_t i = 0; i < datasets.size(); ++i) {
      if (!datasets[i].same_as.empty()) {
        builder.link(datasets[i].path, datasets[i].same_as);
      } else if (const auto offset = builder.add(datasets[i].path, *datasets[i].tensor)) {
        by_offset[*offset] = i;
      }
    }
    by_offset[*builder.add(description_path, {.shape = {std::ssize(description)}})] = of_description;
    by_offset[*builder.add(crcs_path, {.dtype = DType::uint32, .shape = {static_cast<int64_t>(of_crcs)}})] = of_crcs;
    builder.flush();
  }
  ensure(by_offset.rbegin()->second == of_crcs, "HDF5 to put the last dataset last");

  FileContent file;
  const auto add_skeleton_until = [&](int64_t end) {
    ensure(end >= file.size(), "HDF5's datasets not to overlap");
    std::string gap(static_cast<size_t>(end - file.size()), '\0');
    skeleton.read(file.size(), gap);
    file.add_bytes(std::move(gap));
  };
  std::vector<std::optional<size_t>> seals(of_crcs);
  for (const auto& [offset, i] : by_offset) {
    add_skeleton_until(offset);
    if (i == of_crcs) break;
    if (i == of_description) {
      file.add_bytes(description);
    } else {
      file.add_region(Region::whole(*datasets[i].tensor));
    }
    seals[i] = file.seal_from(offset);
  }
  for (const std::optional<size_t>& seal : seals) {
    if (seal) {
      file.add_checksum(*seal);
    } else {
      file.add_zeros(4);
    }
  }
  add_skeleton_until(bytes.size);
  return file;
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& /*target*/) {
  const auto describe = [content = describe_file(checkpoint)] { return content; };
  return {.files = {{.name = "checkpoint.h5", .describe = describe, .is_marker = true}}};
}

}  // namespace reshard::hdf5
