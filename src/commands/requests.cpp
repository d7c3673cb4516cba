#include "commands/requests.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/config.hpp"
#include "family/rule_sets.hpp"
#include "family/transformers/alignment.hpp"
#include "pipeline/given_config.hpp"
#include "pipeline/steps.hpp"
#include "pytorch/adapter.hpp"
#include "pytorch/further_parts.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::cli {
namespace {

Value json_of_file(Group& group, const std::string& path) {
  return blame(path, [&] { return parse_json(text_of_file(group, local_storage(), path)); });
}

std::vector<std::string> lines_of_file(Group& group, const std::string& path) {
  const std::string text = text_of_file(group, local_storage(), path);
  std::vector<std::string> lines;
  for (const std::string& line : split(replace_all(text, "\r", "\n"), '\n')) {
    if (!trimmed(line).empty()) lines.emplace_back(trimmed(line));
  }
  if (lines.empty()) throw file_error(path, "expected one name on each line, found none");
  return lines;
}

/// None without --rules.
Value rules_of(const Call& call) {
  if (!call.arguments.has("rules")) return {};
  const std::string path = call.arguments.text("rules");
  Value rules = family::is_rule_set(path) ? Value(path) : json_of_file(call.group, path);
  blame(path, [&] { std::ignore = family::rules_for({}, {rules}); });
  return rules;
}

}  // namespace

std::string text_of_file(Group& group, Storage& storage, const std::string& path) {
  return from_rank(group, 0, [&] {
    std::optional<std::string> text = read_if_there(storage, path);
    if (!text) throw file_error(path, "expected a text file, but no file has this name");
    return std::move(*text);
  });
}

OptionGroup source_options() {
  return {"Source",
          {{"step", "N",
            "the step of a run to read: its number, or newest-complete; by default the one that 'latest' names"},
           {"from", "FORMAT", "the source's format; detected by default"},
           {"model-key", "KEY", "where a saved tree keeps the model, as in state.ema"},
           {"optimizer-key", "KEY", "where a saved tree keeps the optimizer"},
           {"rules", "FILE", "how tensor parallelism cuts and names tensors: a file, or the name of a built-in set"},
           {"first-copy", "", "where the ranks' copies of a parameter differ, take the first rank's"},
           {"param-shapes", "FILE", "for FSDP's flat parameters: JSON from each parameter's name to its shape"},
           {"optimizer-names", "FILE",
            "the parameter of each optimizer id, one name a line, where the source does not tell"}}};
}

SourceRequest source_request(const Call& call, std::vector<std::string> paths) {
  const Arguments& arguments = call.arguments;
  SourceRequest request{std::move(paths),
                        arguments.text("from"),
                        {selection_of(arguments).parts, arguments.text("model-key"), arguments.text("optimizer-key")}};
  const bool has_no_optimizer = arguments.has("merge") || arguments.has("out") || arguments.has("average");
  if (has_no_optimizer || (arguments.has("to") && format_named(arguments.text("to")).kind == Format::Kind::model))
    request.read.parts = Parts::model;
  request.read.rules = rules_of(call);
  request.read.takes_first_copy = arguments.has("first-copy");
  if (arguments.has("param-shapes"))
    request.read.param_shapes = json_of_file(call.group, arguments.text("param-shapes"));
  if (arguments.has("optimizer-names")) {
    request.read.optimizer_names = lines_of_file(call.group, arguments.text("optimizer-names"));
  }
  return request;
}

SourceRequest source_request(const Call& call, const Workspace& workspace, std::vector<std::string> paths) {
  SourceRequest request = source_request(call, std::move(paths));
  const auto step_of_run = [&call, &workspace, request] {
    const std::string which = call.arguments.text("step", "newest-complete");
    Run run(workspace, request);
    const Step& step = run.choose(which);
    if (!parse_count(which)) call.console.event("the newest complete step is " + step.name, false);
    for (const Step& other : run.steps()) {
      if (!parse_count(which) && other.number > step.number)
        call.console.event(fmt::format("the newer step '{}' is passed over: {}", other.name, other.problem), false);
      if (other.number == step.number && other.name != step.name)
        call.console.event(fmt::format("'{}' is taken, and not '{}', which has the same number", step.name, other.name),
                           false);
    }
    SourceRequest of_step = run.request_for(step);
    of_step.read.is_of_run = true;
    return of_step;
  };
  if (call.arguments.has("step")) return step_of_run();
  request.wants_training =
      call.arguments.has("shards") && !call.arguments.has("to") && request.read.parts == Parts::all;
  if (request.paths.size() == 1) request.step_of_run = step_of_run;
  return request;
}

OptionGroup selection_options() {
  return {"Selection",
          {{"only", "PART", "keep only the model, or only the optimizer"},
           {"include", "GLOB...", "keep only the tensors with such names, and their optimizer state"},
           {"exclude", "GLOB...", "leave out the tensors with such names"},
           {"rename", "FROM=TO...", "replace text in names, as in module.= or, with stars, blocks.*=layers.*"},
           {"dtype", "TYPE", "cast the model's floating tensors to bfloat16, float16, float32 or float64"}}};
}

Selection selection_of(const Arguments& arguments) {
  using enum DType;
  return {.parts = arguments.choice<Parts>("only", {{"model", Parts::model}, {"optimizer", Parts::optimizer}})
                       .value_or(Parts::all),
          .dtype = arguments.choice<DType>("dtype", {{"bfloat16", bfloat16},
                                                     {"bf16", bfloat16},
                                                     {"float16", float16},
                                                     {"fp16", float16},
                                                     {"float32", float32},
                                                     {"fp32", float32},
                                                     {"float64", float64},
                                                     {"fp64", float64}}),
          .include = arguments.texts("include"),
          .exclude = arguments.texts("exclude"),
          .rename = arguments.texts("rename")};
}

OptionGroup compute_options() {
  return {"Computed weights",
          {{"dequantize", "", "multiply FP8 or MXFP4 weights by their scales; to bfloat16, or to --dtype"},
           {"base", "MODEL",
            "merge the source, a LoRA adapter, into this model; any other source gets the tensors that it lacks"},
           {"merge", "", "merge the adapter into the base model that the source has too"},
           {"adapter", "NAME", "the adapter to merge or write, if the source has several"}}};
}

ComputeRequest compute_request(const Arguments& arguments) {
  if (arguments.has("base") && arguments.text("base").empty())
    throw usage_error("--base expects a model's path, found nothing");
  if (arguments.text("to") == "peft" && (arguments.has("base") || arguments.has("merge")))
    throw usage_error("--to peft writes the adapter alone, so it takes neither --base nor --merge");
  return {arguments.has("dequantize"), arguments.has("merge"), arguments.text("base"), arguments.text("adapter")};
}

void transform_as_asked(const Call& call, Workspace& workspace, Opened& opened, const ComputeRequest& computed,
                        const Checkpoint* other) {
  Checkpoint& checkpoint = opened.checkpoint;
  Catalog& catalog = workspace.inputs.catalog;
  blame(opened.source->label(), [&] {
    const Selection selection = selection_of(call.arguments);
    const std::string config = call.arguments.text("config");
    Computing computing(workspace, {checkpoint, opened.source->label(), opened.takes_first_copy}, computed, selection,
                        config, false);
    computing.select(selection);
    if (call.arguments.has("rules") && (other == nullptr || !format_named(other->format).holds_slices)) {
      const bool takes_other = other != nullptr && other->side_file(family::config_name) != nullptr;
      translate(checkpoint,
                family::rules_for(family::config_of(takes_other ? *other : checkpoint, catalog), {rules_of(call)}),
                Direction::forward, catalog);
    }
    computing.complete();
    if (other != nullptr && other->format == "peft" && has_lora(checkpoint.main())) {
      if (const SideFile* file = other->side_file(adapter_config_name)) put_side_files(checkpoint, {file, 1});
      select({.parts = Parts::model}, checkpoint);
      checkpoint.main().tensors = adapter_in(checkpoint, catalog, computed.adapter).tensors;
    }
    if (other != nullptr) family::align_for_comparison(checkpoint, *other, catalog);
    fold_into_state(checkpoint, catalog);
  });
}

Option rotary_option() {
  return {"rotary", "ORDER",
          "for a Llama in MaxText: pairs if the job uses the rotary embedding of llama3.1, or else halves"};
}

std::string rotary_of(const Arguments& arguments) {
  return arguments.choice<std::string>("rotary", {{"pairs", "pairs"}, {"halves", "halves"}}).value_or("");
}

OptionGroup output_options() {
  OptionGroup group{
      "Output",
      {{"to", "FORMAT",
        "the output's format, from 'reshard formats'; the default is safetensors, or the source's format if you give "
        "--shards or --tp"},
       {"shards", "N", "the world size of the job that will load the output; by default the source's"},
       {"like", "CKPT", "write in the form of this template, a checkpoint that the new job has saved"},
       {"reset", "NAME...", "with --like: let this state start afresh, if it cannot be carried over"},
       {"config", "PATH", "the model's config.json or an adapter_config.json, or a folder with it and the tokenizer"},
       rotary_option()}};
  for (const Format* row : all_formats()) {
    const Format& format = *row;
    for (const Setting& setting : format.writer.settings) {
      const std::string help = fmt::format("{}: {}", format.name, setting.help);
      const auto known = std::ranges::find(group.options, setting.name, &Option::name);
      if (known == group.options.end()) {
        group.options.push_back({std::string(setting.name), std::string(setting.value_name), help});
      } else if (const size_t same = known->help.rfind(fmt::format(": {}", setting.help)); same != std::string::npos) {
        known->help.insert(same, fmt::format(", {}", format.name));
      } else {
        known->help += "; " + help;
      }
    }
  }
  return group;
}

OutputRequest output_request(const Call& call) {
  const Arguments& arguments = call.arguments;
  OutputRequest request{arguments.text("to"), arguments.count("shards"), selection_of(arguments)};
  request.rules = rules_of(call);
  request.like = arguments.text("like");
  request.resets = arguments.texts("reset");
  request.config = arguments.text("config");
  request.rotary = rotary_of(arguments);
  request.computed = compute_request(arguments);
  request.is_dry = arguments.has("dry-run");
  if (arguments.has("to")) std::ignore = format_named(request.format);
  for (const Format* row : all_formats()) {
    const Format& format = *row;
    for (const Setting& setting : format.writer.settings) {
      const std::string name(setting.name);
      if (arguments.has(name))
        request.settings.set(name, setting.value_name.empty() ? Value(true) : Value(arguments.text(name)));
    }
  }
  return request;
}

OptionGroup destination_options() {
  return {
      "Destination",
      {{"overwrite", "", "replace the checkpoint that is there, once the new one is whole"},
       {"latest", "", "move the run's pointer to this checkpoint, once it is whole"},
       {"allow-rewind", "", "let --latest move the pointer to an older step"},
       {"verify", "", "read the files back before they are published"},
       {"shards-per-node", "N", "if DST is on each node's own disk: the job's processes on a node; even by default"},
       {"gather", "", "if DST is on each node's own disk: put all the files on the first node"},
       {"sequential", "", "write each file from front to back, for mounted buckets"},
       {"bwlimit", "SIZE", "write at most this much in a second, all ranks together"},
       {"no-sync", "", "do not wait until the output is durable"},
       {"dry-run", "", "show the plan, and write nothing"}}};
}

Destination destination_of(const Arguments& arguments, std::string path) {
  return {.path = std::move(path),
          .overwrite = arguments.has("overwrite"),
          .durability = arguments.has("no-sync") ? Durability::unsynced : Durability::synced,
          .scattering = {arguments.count("shards-per-node"), arguments.has("gather")},
          .is_sequential = arguments.has("sequential"),
          .reads_back = arguments.has("verify"),
          .bytes_per_second = arguments.size("bwlimit"),
          .moves_latest = arguments.has("latest"),
          .allows_rewind = arguments.has("allow-rewind")};
}

}  // namespace reshard::cli
