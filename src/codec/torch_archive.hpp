/// Reads what `torch.save` writes: a pickle whose tensors are views of storages that lie outside it.
///
/// Since torch 1.6 it is a zip with `<prefix>/data.pkl` and one member `<prefix>/data/<key>` per storage. Before, it
/// was five pickles in a row (magic number, version, machine, the object, the storage keys) and then each storage as a
/// count of elements and its bytes.
#pragma once

#include <string_view>
#include <tuple>
#include <vector>

#include "codec/pickle.hpp"
#include "model/tensor.hpp"
#include "storage/input_files.hpp"

namespace reshard {

/// The views of one file, and the records that they lie in.
struct StoredViews {
  std::vector<View> views;
  Catalog catalog;  ///< Storages of a few bytes are in its memory, already checked, so that a `step` can be looked at.

  Record place;  ///< Of a `torch.save` archive, and `saved_as` is the folder inside it.
  std::string saved_as;

  /// Moves the records into the run's catalog, and renumbers the views to match.
  void move_into(Catalog& run);

  auto fields() { return std::tie(views, catalog, place, saved_as); }
};

struct TorchArchive {
  Value root;  ///< Its tensors are positions in `stored.views`.
  StoredViews stored;

  [[nodiscard]] const View& view(const Value& tensor) const { return stored.views.at(tensor.as_tensor()); }
  auto fields() { return std::tie(root, stored); }
};

/// How many of a file's first bytes `looks_like_torch_archive` and `looks_like_safetensors` need.
inline constexpr int64_t magic_bytes = 32;

[[nodiscard]] bool looks_like_torch_archive(std::string_view head);

/// Checks that every view lies inside its storage, and every storage inside the file. Reads no bulk data, unless it
/// has to unpack a deflated archive.
[[nodiscard]] TorchArchive read_torch_archive(const Window& file, const UnwantedLists* unwanted = nullptr);

/// Whether the file is a readable archive whose pickle has `word` in it. Far cheaper than reading it.
[[nodiscard]] bool torch_archive_mentions(const Window& file, std::string_view word);

}  // namespace reshard
