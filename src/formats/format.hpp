/// The table of formats. A format is one folder beside this file and one row in `table.cpp`.
/// It describes where bytes lie, and never moves them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/checkpoint.hpp"
#include "model/layout.hpp"
#include "source/read_options.hpp"
#include "source/source.hpp"
#include "transform/select.hpp"

namespace reshard {

/// What a writer is asked for.
struct Target {
  int shards = 1;
  Value settings;    ///< The format's own options, by name: text, or True for a flag.
  Catalog& catalog;  ///< To look at scalars, and to add small generated ones before the layout is returned.
  Value rules;       ///< The user's split rules, as in `ReadOptions`.

  /// A setting that is a positive whole number, if it was given.
  [[nodiscard]] std::optional<int64_t> count(std::string_view setting) const;
  [[nodiscard]] std::optional<int64_t> size(std::string_view setting) const;
};

/// An option of `convert` that belongs to one writer.
struct Setting {
  std::string_view name;
  std::string_view value_name;  ///< Empty for a flag.
  std::string_view help;
};

/// How a run's `latest` names one of its checkpoints.
struct RunPointers {
  std::vector<Pointer> pointers;
  bool lie_inside = false;  ///< In the checkpoint's folder, which is then the run's; otherwise in the one above it.
};

struct Format {
  enum class Kind : std::uint8_t {
    whole,    ///< Whole tensors, for any number of processes.
    model,    ///< The same, without a place for the optimizer or the trainer's state.
    sharded,  ///< A framework's training layout. It holds the master weights, so it takes no cast.
  };

  std::string_view name;
  std::string_view summary;
  Kind kind = Kind::whole;
  /// Nothing if the source is not in this format. Throws if it is, but is damaged.
  std::optional<Checkpoint> (*read)(Source&, const ReadOptions&) = nullptr;
  /// The layout points into the checkpoint. Null for a format that is only read.
  Layout (*lay_out)(const Checkpoint&, const Target&) = nullptr;
  std::span<const Setting> settings;
  /// For a format that is only read: the one to write when its job is to go on at another size.
  std::string_view nearest;
  /// Changes the checkpoint before it is laid out, if the format has a default cast or must adapt a side file.
  void (*prepare)(Checkpoint&, const Target&, const Selection&) = nullptr;
  /// Given the name of the checkpoint's folder and those of its files. Nothing, or null, for a link named `latest`.
  std::optional<RunPointers> (*run_pointers)(const std::string&, std::span<const std::string>) = nullptr;
  /// It keeps all of a checkpoint, so that the source's own format can be written from it.
  bool is_interchange = false;
  /// Its tensors have the names of the job that loads them, so split rules run backwards on the way to it.
  bool holds_slices = false;
  /// Globs, with spaces between them, for files that are no checkpoint alone, but that its reader or its framework's
  /// loader takes along with one.
  std::string_view companions;
};

/// In the order of detection: training layouts first, since an export may lie beside one.
[[nodiscard]] std::span<const Format> all_formats();

/// Throws a usage error that lists the names.
[[nodiscard]] const Format& format_named(std::string_view name);

[[nodiscard]] RunPointers run_pointers_for(std::string_view format, const std::string& folder_name,
                                           std::span<const std::string> files);

}  // namespace reshard
