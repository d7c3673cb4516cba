/// Takes the place of this folder, but for its row, in a build without HDF5.
#include "formats/hdf5/hdf5.hpp"

namespace reshard::hdf5 {
namespace {

Error absence() {
  return usage_error("this reshard was built without HDF5; install libhdf5-dev, and build with -DRESHARD_HDF5=ON");
}

}  // namespace

bool is_built() { return false; }

Checkpoint read(Source& /*source*/, const ReadOptions& /*options*/) { throw absence(); }

Layout lay_out(const Checkpoint& /*checkpoint*/, const Target& /*target*/) { throw absence(); }

}  // namespace reshard::hdf5
