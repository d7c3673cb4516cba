/// A conversion as data: the checkpoint, where each byte of it goes, and what the manifest will say.
#pragma once

#include <functional>

#include "codec/manifest.hpp"
#include "formats/format.hpp"
#include "pipeline/computing.hpp"
#include "pipeline/open.hpp"
#include "pipeline/workspace.hpp"
#include "transform/select.hpp"

namespace reshard {

/// All that shapes an output.
struct OutputRequest {
  /// A format, or a tool that we stand in for. If empty: the source's when `shards` or its settings are given, or else
  /// safetensors.
  std::string format;
  std::optional<int> shards;
  Selection selection;
  Value settings = Value::dict();  ///< The writer's own options.
  std::string like;  ///< A checkpoint that supplies the arrangement, and by default the format and shards.
  std::vector<std::string> resets;  ///< What may start afresh under `like`.
  std::string config;               ///< A config.json or a folder, whose files take the place of the source's.
  Value rules;                      ///< The user's split rules, as in `ReadOptions`.
  bool is_dry = false;              ///< Nothing will be written, so no bulk data is read either.
  ComputeRequest computed;
  std::string rotary;  ///< As in `family::DialectOptions`.
};

/// A folder of the output that is to read as a checkpoint.
struct Place {
  std::string folder;
  std::string format;
  bool is_run = false;      ///< The checkpoint is one of its steps, and the others stay.
  bool may_replace = true;  ///< False for files that were named singly, which may be meant to join what is there.
};

/// It stays in place, since the layout points into the checkpoint.
struct Conversion {
  /// For `describe_conversion` or `describe_copy` to fill.
  Conversion() = default;
  Conversion(const Conversion&) = delete;
  Conversion& operator=(const Conversion&) = delete;
  ~Conversion() = default;

  [[nodiscard]] std::vector<int64_t> file_sizes() const;
  /// The further ones too.
  [[nodiscard]] std::vector<const Source*> sources() const;
  [[nodiscard]] SourceFiles source_files() const;
  [[nodiscard]] std::string label() const { return source ? source->label() : ""; }
  [[nodiscard]] bool is_copy() const { return !copied_from.empty(); }

  std::unique_ptr<Source> source;
  /// The template, the base and the other sources of an average, which are never replaced either.
  std::vector<std::unique_ptr<Source>> further_sources;
  Checkpoint checkpoint;
  Layout layout;
  Manifest manifest;  ///< Its files are parallel to the layout's, and lack their CRCs until they are written.
  std::vector<Place> places;
  /// For a copy: the permissions of its files and folders, by their names.
  std::vector<std::pair<std::string, int>> modes;
  std::string fingerprint_without_other_files;
  bool has_unchecked_data = false;
  bool is_sharded = false;  ///< A training job loads it, maybe from the nodes' own disks.
  SourceFiles copied_from;  ///< For a copy, parallel to the layout's files. A copy gets no manifest of its own.
};

/// Collective. Transforms and lays out into the empty `conversion`, and touches neither bulk data nor the destination.
void describe_conversion(Workspace& workspace, Opened opened, const OutputRequest& request, Conversion& conversion);

}  // namespace reshard
