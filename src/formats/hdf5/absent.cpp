/// Takes the place of this folder in a build without HDF5.
#include <algorithm>

#include "formats/hdf5/hdf5.hpp"

namespace reshard::hdf5 {
namespace {

Error absence() {
  return usage_error("this reshard was built without HDF5; install libhdf5-dev, and build with -DRESHARD_HDF5=ON");
}

}  // namespace

bool is_built() { return false; }

std::optional<Checkpoint> read(Source& source, const ReadOptions& /*options*/) {
  const auto is_ours = [&](const SourceFile* file) {
    return source.is_folder() ? file->name == "checkpoint.h5" : file->name.ends_with(".h5");
  };
  if (std::ranges::any_of(source.files(), is_ours)) throw absence();
  return std::nullopt;
}

Layout lay_out(const Checkpoint& /*checkpoint*/, const Target& /*target*/) { throw absence(); }

}  // namespace reshard::hdf5
