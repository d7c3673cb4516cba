#include "formats/hdf5/hdf5.hpp"

namespace reshard::hdf5 {

SourceFiles files_in(Source& source) {
  SourceFiles files = source.files();
  if (source.is_folder()) std::erase_if(files, [](const SourceFile* file) { return file->name != "checkpoint.h5"; });
  return files;
}

bool detect(Source& source, const ReadOptions& /*options*/) {
  constexpr std::string_view signature = "\x89HDF\r\n\x1a\n";
  const SourceFiles files = files_in(source);
  return files.size() == 1 && (source.is_folder() || source.heads(files).front().starts_with(signature));
}

const Format format{.name = "hdf5",
                    .summary = "checkpoint.h5: all of a checkpoint in one file, for h5py and for interchange",
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out},
                    .is_interchange = true};

}  // namespace reshard::hdf5
