/// The table of formats. A format is one folder beside this file, which defines its row; `table.cpp` lists them.
/// It describes where bytes lie, and never moves them. It knows no architecture, and includes no other format.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "family/base_model.hpp"
#include "family/family.hpp"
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
  /// The framework's settings for the model, if they had to be made from `config.json` on the way to its dialect.
  Value model_settings;
  family::Outline base;     ///< The model in the folder of `--config`.
  std::string adapter;      ///< The one to write, if the source has several.
  bool keeps_form = false;  ///< The names are those of a model folder already: the source, or the template.
  /// Collective. Reads and compares two tensors of one shape and dtype. Null if no data may be read.
  std::function<bool(const Tensor&, const Tensor&)> are_equal;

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

inline constexpr Setting fsdp_size_setting{"fsdp-size", "N",
                                           "for hybrid sharding, the number of ranks that share one copy of the model"};

/// With this setting, the output has no side files of state, so their entries join the checkpoint's.
inline constexpr std::string_view one_file_setting = "one-file";

/// The pipeline reads this one of MaxText's, since it decides the tensors' names.
inline constexpr std::string_view separate_layers_setting = "separate-layers";

/// How a run's `latest` names one of its checkpoints.
struct RunPointers {
  std::vector<Pointer> pointers;
  bool lie_inside = false;  ///< In the checkpoint's folder, which is then the run's; otherwise in the one above it.
};

struct Writer {
  /// Changes the checkpoint before it is laid out, if the format has a default cast or must adapt a side file.
  void (*prepare)(Checkpoint&, const Target&, const Selection&) = nullptr;
  /// The layout points into the checkpoint.
  Layout (*lay_out)(const Checkpoint&, const Target&) = nullptr;
  std::span<const Setting> settings;
  /// Given the name of the checkpoint's folder and those of its files. Nothing, or null, for a link named `latest`.
  std::optional<RunPointers> (*run_pointers)(const std::string&, std::span<const std::string>) = nullptr;
  /// For a format of model folders. It reads `Target::base`, and the other files of that folder then go along.
  family::Outline (*outline_of)(Source&) = nullptr;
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

  /// Whether the source is in this format, whole or not. No file's content makes it throw.
  bool (*detect)(Source&, const ReadOptions&) = nullptr;
  /// For a source that `detect` accepts. Throws if it is damaged.
  Checkpoint (*read)(Source&, const ReadOptions&) = nullptr;
  /// Given a `native` that has this format's name.
  NativeFacts (*facts_of)(const Value&) = nullptr;
  Writer writer;
  /// For a format that is only read: the one to write when its job is to go on at another size.
  std::string_view nearest;

  /// For a format of models: what writes the output for a template that has an optimizer beside its model.
  const Format* for_resuming = nullptr;
  /// Whose names its tensors have. Nothing if it takes any.
  std::optional<family::Dialect> dialect;
  /// It keeps all of a checkpoint, so that the source's own format can be written from it.
  bool is_interchange = false;
  /// Its tensors have the names of the job that loads them, so split rules run backwards on the way to it.
  bool holds_slices = false;
  /// Nothing but a file's name tells which rank's slices it has.
  bool has_ranks_by_name = false;
  /// Any file of tensors opens as it, so that makes no folder a checkpoint.
  bool is_plain_file = false;
  /// Globs, with spaces between them, for files that are no checkpoint alone, but that its reader or its framework's
  /// loader takes along with one.
  std::string_view companions;
  /// The format that a release read its folders as. Fingerprints keep that name, so its conversions still count as
  /// done.
  std::string_view fingerprinted_as;
  /// For the output of a tool that we stand in for: that tool. Such a row is not listed, and takes no side files.
  std::string_view tool;
  /// For a row that writes another format's files under one framework's names: that format, as which they are read.
  std::string_view files_of;

  [[nodiscard]] std::string_view stored_name() const { return files_of.empty() ? name : files_of; }
  [[nodiscard]] bool is_written() const { return writer.lay_out != nullptr; }
};

/// For `detect`: what `look` finds in the files, or true if they are too damaged to tell, which `read` will then say.
[[nodiscard]] bool found_or_damaged(const std::function<bool()>& look);

/// In the order of detection: training layouts first, since an export may lie beside one.
[[nodiscard]] std::span<const Format* const> all_formats();

/// Null if there is none.
[[nodiscard]] const Format* find_format(std::string_view name);
[[nodiscard]] const Format* output_of_tool(std::string_view tool);
/// Throws a usage error that lists the names.
[[nodiscard]] const Format& format_named(std::string_view name);

[[nodiscard]] RunPointers run_pointers_for(std::string_view format, const std::string& folder_name,
                                           std::span<const std::string> files);

}  // namespace reshard
