#include "pipeline/conversion.hpp"

#include <algorithm>
#include <set>

#include "base/parallel.hpp"
#include "base/text.hpp"
#include "family/config.hpp"
#include "family/crossing.hpp"
#include "family/dialects.hpp"
#include "family/olmo_core.hpp"
#include "family/rule_sets.hpp"
#include "family/ties.hpp"
#include "family/transformers/alignment.hpp"
#include "family/transformers/module_order.hpp"
#include "pipeline/copies.hpp"
#include "pipeline/fingerprint.hpp"
#include "pipeline/given_config.hpp"
#include "pipeline/state_trees.hpp"
#include "pipeline/steps.hpp"
#include "plan/column_cuts.hpp"
#include "pytorch/adapter.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/further_parts.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"
#include "transform/like/like.hpp"
#include "transform/rules/translation.hpp"

namespace reshard {
namespace {

std::optional<std::string> foreign_setting(const OutputRequest& request, const Format& format) {
  for (const auto& entry : request.settings.entries()) {
    const std::string& name = entry.first.as_text();
    if (std::ranges::find(format.writer.settings, name, &Setting::name) == format.writer.settings.end()) return name;
  }
  return std::nullopt;
}

/// `arranged` is the checkpoint whose arrangement the output gets: the source, or the template.
const Format& choose_format(const OutputRequest& request, const Checkpoint& arranged, Notes& notes) {
  if (const Format* imitated = output_of_tool(request.format)) return *imitated;
  const Value inner = arranged.native.get("format");
  // An interchange file stands for the checkpoint that it was made from.
  const bool unwraps = request.format.empty() && inner.is_text() && format_named(arranged.format).is_interchange;
  const std::string& own = unwraps ? inner.as_text() : arranged.format;
  if (request.format.empty() && !request.shards && request.like.empty() && !request.computed.empty() &&
      arranged.side_file(family::config_name) != nullptr)
    return format_named("hf");
  if (request.format.empty() && !request.shards && request.like.empty() &&
      (request.settings.empty() || foreign_setting(request, format_named(own)))) {
    return format_named("safetensors");
  }
  const Format& named = format_named(request.format.empty() ? own : request.format);
  const Format& format = request.like.empty() ? named : format_named(named.stored_name());
  const bool goes_on = !request.like.empty() && request.selection.parts == Parts::all && inner == format.name;
  if (goes_on && format.for_resuming != nullptr) return *format.for_resuming;
  if (format.is_written()) return format;
  if (!request.format.empty()) {
    throw usage_error("{} can be read but not written; its framework also loads --to {}", format.name, format.nearest);
  }
  // Some layouts are a format that we write, with a few more files around it.
  const Format& nearest = format_named(inner.is_text() && !unwraps ? inner.as_text() : format.nearest);
  notes.remark("written as {}, which the framework of {} also loads", nearest.name, format.name);
  return nearest;
}

/// Its optimizer is not read, and its weights would get another name.
bool is_adapter_of_trainer(const Checkpoint& checkpoint) {
  const Format* format = find_format(checkpoint.format);
  return format != nullptr && (format->is_plain_file || format->name == "peft") &&
         checkpoint.main().optimizer().empty() && checkpoint.side_file("adapter_config.json") != nullptr &&
         checkpoint.side_file("trainer_state.json") != nullptr;
}

/// `--shards` and `--like` promise a checkpoint to go on training from.
void check_can_resume(const Format& format, const OutputRequest& request, const Checkpoint& source,
                      const Checkpoint& arranged) {
  if (!request.format.empty() || request.selection.parts == Parts::model) return;
  const bool drops_optimizer = format.kind == Format::Kind::model && !arranged.main().optimizer().empty();
  if (request.like.empty()) {
    const bool loses_layout =
        !request.settings.has(one_file_setting) &&
        ((format.is_plain_file && source.state.has("pytorch-lightning_version")) || is_adapter_of_trainer(source));
    if (request.shards && (drops_optimizer || loses_layout))
      throw usage_error(
          "the source holds whole tensors and loads at any world size, so resume from it as it is; --to {} exports its "
          "weights",
          format.name);
    return;
  }
  if (drops_optimizer) throw usage_error("the template has an optimizer, which needs its model; leave out --only");
  if (is_adapter_of_trainer(arranged) || (is_adapter_of_trainer(source) && !arranged.main().optimizer().empty()))
    throw input_error(
        "cannot be resumed in another layout, since the {} is Trainer's unsharded checkpoint of an adapter, which is "
        "unsupported; it loads at any world size as it is",
        is_adapter_of_trainer(arranged) ? "template" : "source");
}

Selection selection_for(const Format& format, const OutputRequest& request, Checkpoint& checkpoint) {
  Selection selection = request.selection;
  if (request.format.empty() && checkpoint.format == "peft" && format.is_plain_file)
    checkpoint.notes.remark("peft does not load this output; --to peft writes an adapter's folder");
  if (!request.computed.empty() && checkpoint.main().optimizer().empty() && checkpoint.state.empty())
    selection.parts = Parts::model;
  if (format.kind != Format::Kind::model || selection.parts == Parts::model) return selection;
  if (selection.parts == Parts::optimizer)
    throw usage_error("{} holds a model alone, so it cannot take --only optimizer", format.name);
  checkpoint.notes.dropped("any optimizer and trainer state, since {} holds a model alone", format.name);
  selection.parts = Parts::model;
  return selection;
}

void apply_rules(Checkpoint& checkpoint, const Format& format, const Target& target) {
  const bool to_slices = format.holds_slices;
  if (target.rules.is_none() || (to_slices && checkpoint.format == format.name)) return;
  translate(checkpoint, family::rules_for(family::config_of(checkpoint, target.catalog), {target.rules}),
            to_slices ? Direction::backward : Direction::forward, target.catalog);
}

/// Returns the framework's settings for the model, if they had to be made.
Value translate_for(const Format& format, Checkpoint& checkpoint, const OutputRequest& request, const Target& target) {
  if (!format.dialect) return {};
  const Format* own = find_format(checkpoint.format);
  // Where the source has slices under a framework's names, the user's rules may be there only to place a tensor.
  const bool only_places = own != nullptr && own->holds_slices && own->dialect;
  return family::to_dialect(checkpoint, *format.dialect, target.catalog,
                            {.is_lenient = request.settings.has("allow-mismatch"),
                             .names_are_given = !request.rules.is_none() && !only_places,
                             .keeps_wrapper = !request.selection.rename.empty(),
                             .are_equal = target.are_equal,
                             .rotary = request.rotary,
                             .separates_layers = request.settings.has(separate_layers_setting)});
}

Opened open_template(Workspace& workspace, const OutputRequest& request) {
  if (request.like.empty()) {
    if (!request.resets.empty()) throw usage_error("--reset applies only with --like");
    return {};
  }
  Opened like = open_checkpoint(workspace.inputs,
                                or_newest_step(workspace, {.paths = {request.like}, .read = {.as_template = true}}));
  const Format& format = format_named(like.checkpoint.format);
  if (!request.format.empty() && format_named(request.format).stored_name() != format.name && format.is_written()) {
    throw usage_error("--to {} contradicts --like, whose checkpoint is in the format {}", request.format, format.name);
  }
  return like;
}

/// Returns the outline of the model in the folder. Computed weights have the given configs already, and may have
/// changed them.
family::Outline take_config(Checkpoint& checkpoint, Inputs& inputs, const OutputRequest& request, const Writer& writer,
                            bool is_merged) {
  GivenConfig given = read_given_config(inputs, request.config, writer, checkpoint.notes, request.computed.adapter);
  std::erase_if(given.files, [&](const SideFile& file) {
    return is_merged ? !file.is_other : !request.computed.empty() && file.content.name == family::config_name;
  });
  put_side_files(checkpoint, given.files);
  return std::move(given.outline);
}

void name_ids_by_family(Checkpoint& checkpoint, const Catalog& catalog, Notes& notes) {
  if (checkpoint.main().optimizer().naming == Optimizer::Naming::ids)
    name_ids_after(checkpoint.main(), family::groups_of_trainer(checkpoint, catalog), "Trainer for this model", notes);
}

void arrange(Checkpoint& checkpoint, Opened& like, const OutputRequest& request, Parts parts, Inputs& inputs,
             const Target& target) {
  put_side_files(like.checkpoint, read_given_config(inputs, request.config, {}, like.checkpoint.notes).files);
  blame(like.source->label(), [&] { select({.parts = parts}, like.checkpoint); });
  for (Checkpoint* one : {&checkpoint, &like.checkpoint}) name_ids_by_family(*one, inputs.catalog, checkpoint.notes);
  name_ids_after(like.checkpoint.main(), checkpoint.main().optimizer(), "the source", checkpoint.notes);
  // Ids count through the model as it is in memory, which is the form that it gets from the template.
  Optimizer by_ids;
  if (checkpoint.main().optimizer().naming == Optimizer::Naming::ids) std::swap(by_ids, checkpoint.main().optimizer());
  const bool is_foreign = family::cross_to_dialect_of(
      checkpoint, like.checkpoint, inputs.catalog,
      {.keeps_wrapper = !request.selection.rename.empty(), .are_equal = target.are_equal, .rotary = request.rotary});
  family::align_with_template(checkpoint, like.checkpoint, inputs.catalog);
  if (!by_ids.empty()) checkpoint.main().optimizer() = std::move(by_ids);
  if (!is_foreign)
    name_ids_after(checkpoint.main(), like.checkpoint.main().optimizer(), "the template", checkpoint.notes);
  arrange_like(checkpoint, like.checkpoint, {request.resets, family::may_be_tied, target.are_equal, is_foreign},
               inputs.catalog);
}

/// Returns the template's files of state that the output gets anew.
Value unpack_for(Checkpoint& checkpoint, Source* source, Opened& like, const OutputRequest& request, Parts parts) {
  if (source == nullptr || parts != Parts::all || (!like.source && !request.settings.has(one_file_setting)))
    return Value::dict();
  const Value own = unpack_state_trees(checkpoint, *source, like.checkpoint);
  if (!own.empty()) take_further_parts(checkpoint, source->catalog());
  // Whoever resets such a file wants the template's as it is.
  const auto is_reset = [](const std::string& name) { return is_known_as(&Trainer::state_trees, name); };
  if (!like.source || std::ranges::any_of(request.resets, is_reset)) return Value::dict();
  return unpack_state_trees(like.checkpoint, *like.source, checkpoint);
}

void store_further_parts(Checkpoint& checkpoint, const Catalog& catalog) {
  const std::vector<std::string> changed = fold_into_state(checkpoint, catalog);
  if (!changed.empty()) checkpoint.notes.remark("the options for the model also apply to {}", list_some(changed));
}

void check_request(const OutputRequest& request, const Format& format, const Checkpoint& checkpoint) {
  if (const auto name = foreign_setting(request, format)) {
    if (request.format.empty() && request.like.empty())
      throw usage_error("--{} does not apply to the source's format, {}; name another with --to", *name,
                        checkpoint.format);
    throw usage_error("--{} does not apply to the format {}", *name, format.name);
  }
  const bool has_masters = request.computed.empty() || !checkpoint.main().optimizer().empty();
  if (request.selection.dtype && format.kind == Format::Kind::sharded && has_masters) {
    throw usage_error("--dtype would round the master weights from which training in {} resumes; use it for exports",
                      format.name);
  }
  if (!request.computed.adapter.empty() && request.computed.empty() && format.kind != Format::Kind::model)
    throw usage_error("--adapter applies only with --to peft, --base or --merge");
  const bool keeps_ids = !format.tool.empty()
                             ? request.shards > 1
                             : format.is_interchange || (format.kind == Format::Kind::sharded &&
                                                         checkpoint.native.get("format") == format.name);
  if (checkpoint.main().optimizer().naming == Optimizer::Naming::tentative && !keeps_ids) {
    throw input_error(
        "does not record which parameter each optimizer state belongs to, and several answers fit; list the names in "
        "the optimizer's order in a file for --optimizer-names, or use --only model");
  }
}

/// A file of one training process goes only to a process that still exists.
void add_side_files(Layout& layout, const Checkpoint& checkpoint, const Format& format) {
  const bool is_sharded = format.kind == Format::Kind::sharded;
  int had_shards = 0;
  std::vector<const SideFile*> in_order;
  for (const SideFile& side : checkpoint.side_files) in_order.push_back(&side);
  std::ranges::stable_sort(in_order, {}, &SideFile::is_other);
  for (const SideFile* one : in_order) {
    const SideFile& side = *one;
    const Tensor& content = side.content;
    had_shards = std::max(had_shards, side.shard.value_or(-1) + 1);
    if ((is_sharded && side.shard >= layout.shards) || std::ranges::count(layout.placed_side_files, content.name) != 0)
      continue;
    if (std::ranges::find(layout.files, content.name, &OutputFile::name) != layout.files.end()) continue;
    OutputFile& file = layout.files.emplace_back(file_of_tensor(content));
    if (is_sharded && layout.shards != checkpoint.shards) {
      const std::string name = name_in_job_of(layout.shards, content.name);
      if (checkpoint.side_file(name) == nullptr) file.name = name;
    }
    file.shard = is_sharded ? side.shard : std::nullopt;
    file.is_side = true;
  }
  if (is_sharded && had_shards != 0) note_shard_state(layout.notes, "the RNG file", had_shards, layout.shards);
}

void check_names(const Layout& layout) {
  if (layout.files.empty()) throw input_error("holds nothing to write");
  std::set<std::string_view> names{manifest_name};
  for (const OutputFile& file : layout.files) {
    if (!stays_inside(file.name)) throw input_error("the file name '{}' leads outside the destination", file.name);
    if (!names.insert(file.name).second) throw usage_error("two files of the output would be named '{}'", file.name);
  }
}

/// Each rank describes a share of the files, and forgets all but their sizes and column sets. A lone rank keeps a few
/// descriptions, since it is about to need them again.
std::vector<int64_t> measure(Workspace& workspace, Layout& layout) {
  const bool keeps = workspace.group.size() == 1 && layout.files.size() <= 4;
  std::vector<int64_t> sizes(layout.files.size());
  const Range mine = chunk_of(std::ssize(sizes), workspace.group.size(), workspace.group.rank());
  std::vector<ColumnCut> cuts(mine.size());
  // Made bytes come from streams and from operands that a thread keeps, so they are best taken file by file.
  const bool may_share_rows = layout.files.size() > 1 && workspace.inputs.catalog.makers.empty();
  parallel_for(mine.size(), workspace.inputs.threads, [&](size_t i, int /*thread*/) {
    OutputFile& file = layout.files[mine.begin + i];
    const auto content = std::make_shared<const FileContent>(file.describe());
    sizes[mine.begin + i] = content->size();
    if (may_share_rows) cuts[i] = column_cut_of(*content);
    // The first function may own the tensors that the description points to.
    if (keeps) file.describe = [content, owner = file.describe] { return *content; };
  });
  workspace.group.sum(sizes);
  std::vector<ColumnCut> all_cuts;
  for (const auto& of_rank : gather(workspace.group, cuts)) std::ranges::copy(of_rank, std::back_inserter(all_cuts));
  const auto sets = column_sets_of(all_cuts);
  for (size_t file = 0; file < sets.size(); ++file) layout.files[file].column_set = sets[file];
  return sizes;
}

Value options_of(const OutputRequest& request) {
  Value options = to_value(request.selection);
  for (const auto& [name, value] : request.settings.entries()) options.set(name, value);
  if (!request.rules.is_none()) options.set("rules", request.rules);
  if (!request.like.empty()) options.set("like", true);  // The template itself counts in the fingerprint.
  if (!request.computed.adapter.empty()) options.set("adapter", request.computed.adapter);
  if (!request.rotary.empty()) options.set("rotary", request.rotary);
  if (!request.resets.empty()) options.set("reset", Value::list_of(request.resets));
  return options;
}

void lay_out(Conversion& conversion, const Format& format, const Target& target, const OutputRequest& request,
             const Value& state_trees) {
  Layout& layout = conversion.layout = format.writer.lay_out(conversion.checkpoint, target);
  add_state_trees(layout, state_trees, conversion.checkpoint, target.catalog);
  if (format.tool.empty() && !format.is_interchange) add_side_files(layout, conversion.checkpoint, format);
  check_names(layout);
  conversion.is_sharded = format.kind == Format::Kind::sharded;
  if (!conversion.is_sharded && request.shards > 1)
    layout.notes.remark("{} holds whole tensors and loads at any world size, so --shards changes nothing", format.name);
  if (!format.tool.empty()) return;
  conversion.places.push_back({layout.folder, std::string(format.stored_name())});
  if (!layout.folder.empty()) conversion.places.push_back({"", std::string(format.name), true});
}

void fill_manifest(Workspace& workspace, Conversion& conversion, const Format& format, const OutputRequest& request,
                   const Fingerprint& fingerprint) {
  const Checkpoint& checkpoint = conversion.checkpoint;
  Layout& layout = conversion.layout;
  Manifest& manifest = conversion.manifest;
  manifest = {.format = std::string(format.stored_name()),
              .shards = layout.shards,
              .source_format = checkpoint.format,
              .source_shards = checkpoint.shards,
              .step = checkpoint.step,
              .fingerprint = fingerprint.text,
              .options = options_of(request),
              .folder = layout.folder,
              .notes = checkpoint.notes};
  manifest.notes.add(layout.notes);
  conversion.fingerprint_without_other_files = fingerprint.without_other_files;
  conversion.has_unchecked_data = fingerprint.is_partial;
  if (fingerprint.unchecked_bytes != 0 && !workspace.inputs.catalog.has_unseen_records)
    manifest.notes.unchecked("the source stores no checksum for {} of its data",
                             format_size(fingerprint.unchecked_bytes));
  const std::vector<int64_t> sizes = measure(workspace, layout);
  for (size_t i = 0; i < sizes.size(); ++i)
    manifest.add({.name = layout.files[i].name, .size = sizes[i], .side = layout.files[i].is_side});
  for (const Tensor& tensor : checkpoint.main().tensors) {
    if (!tensor.tied_to.empty()) manifest.tied.emplace_back(tensor.name, tensor.tied_to);
  }
}

}  // namespace

void describe_conversion(Workspace& workspace, Opened opened, const OutputRequest& request, Conversion& conversion) {
  Inputs& inputs = workspace.inputs;
  Checkpoint& checkpoint = conversion.checkpoint = std::move(opened.checkpoint);
  const std::pair source_layout(checkpoint.format, checkpoint.shards);
  conversion.source = std::move(opened.source);
  blame(conversion.label(), [&] {
    Opened like = open_template(workspace, request);
    Computing computing(workspace, {checkpoint, conversion.label(), opened.takes_first_copy}, request.computed,
                        request.selection, request.config, request.is_dry);
    workspace.laps.end("open");
    const Checkpoint& arranged = like.source ? like.checkpoint : checkpoint;
    const Format& format = choose_format(request, arranged, checkpoint.notes);
    check_can_resume(format, request, checkpoint, arranged);
    Target target{request.shards.value_or(arranged.shards), request.settings, inputs.catalog, request.rules};
    target.adapter = request.computed.adapter;

    const Selection selection = selection_for(format, request, checkpoint);
    const Value state_trees = unpack_for(checkpoint, conversion.source.get(), like, request, selection.parts);
    computing.select(selection);
    if (!request.is_dry) compare_unproved_copies(workspace, checkpoint, opened.takes_first_copy);
    family::keep_experiment(checkpoint, inputs.catalog);
    target.base = take_config(checkpoint, inputs, request, format.writer, computing.has_merged());
    Source* model = computing.merged_base() != nullptr ? computing.merged_base() : conversion.source.get();
    target.keeps_form =
        like.source || (checkpoint.format == format.name && model != nullptr && manifest_of(*model) == nullptr &&
                        request.rules.is_none() && selection.rename.empty());
    if (!request.is_dry)
      target.are_equal = [&](const Tensor& a, const Tensor& b) {
        return have_equal_values(workspace, checkpoint, a, b);
      };
    apply_rules(checkpoint, format, target);
    computing.complete();
    if (like.source) arrange(checkpoint, like, request, selection.parts, inputs, target);
    check_request(request, format, checkpoint);
    const Fingerprint fingerprint = fingerprint_of(checkpoint, inputs.catalog);

    if (format.kind == Format::Kind::sharded && format.name != checkpoint.format)
      name_ids_by_family(checkpoint, inputs.catalog, checkpoint.notes);
    target.model_settings = translate_for(format, checkpoint, request, target);
    store_further_parts(checkpoint, inputs.catalog);
    if (format.writer.prepare != nullptr) format.writer.prepare(checkpoint, target, request.selection);
    lay_out(conversion, format, target, request, state_trees);
    fill_manifest(workspace, conversion, format, request, fingerprint);
    Manifest& manifest = conversion.manifest;
    if (conversion.source) manifest.ledger = to_value(opened.ledger);
    if (!request.computed.empty()) {
      manifest.options.set("computed", computing.record());
      std::tie(manifest.source_format, manifest.source_shards) = source_layout;
    }
    conversion.further_sources = computing.take_sources();
    if (like.source) conversion.further_sources.push_back(std::move(like.source));
  });
  workspace.laps.end("lay_out");
}

std::vector<const Source*> Conversion::sources() const {
  std::vector<const Source*> all;
  if (source) all.push_back(source.get());
  for (const auto& further : further_sources) all.push_back(further.get());
  return all;
}

SourceFiles Conversion::source_files() const {
  SourceFiles files;
  for (const Source* one : sources())
    std::ranges::copy_if(one->used(), std::back_inserter(files), std::not_fn(&SourceFile::is_inside));
  return files;
}

std::vector<int64_t> Conversion::file_sizes() const {
  std::vector<int64_t> sizes;
  for (const Manifest::File& file : manifest.files) sizes.push_back(file.size);
  return sizes;
}

}  // namespace reshard
