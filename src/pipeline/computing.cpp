#include "pipeline/computing.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "compute/average.hpp"
#include "compute/dequantize.hpp"
#include "compute/merge.hpp"
#include "compute/supply.hpp"
#include "family/config.hpp"
#include "family/dialects.hpp"
#include "family/transformers/forms.hpp"
#include "pipeline/copies.hpp"
#include "pipeline/fingerprint.hpp"
#include "pipeline/given_config.hpp"
#include "pipeline/steps.hpp"
#include "pytorch/adapter.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

void put_side_file(Checkpoint& checkpoint, const Checkpoint& from, std::string_view name) {
  if (const SideFile* file = from.side_file(name)) put_side_files(checkpoint, {file, 1});
}

/// The adapter's job may have added tokens or a chat template. Files of two tokenizers must not be mixed.
void take_tokenizer(Checkpoint& base, const Checkpoint& adapter) {
  const auto is_of_tokenizer = [](const SideFile& file) {
    const std::string& name = file.content.name;
    return is_known_as(&Trainer::tokenizer_files,
                       name.substr(0, contains(name, "/") ? name.find('/') + 1 : name.size()));
  };
  if (adapter.side_file("tokenizer.json") != nullptr && adapter.side_file("tokenizer_config.json") != nullptr)
    std::erase_if(base.side_files, is_of_tokenizer);
  for (const SideFile& file : adapter.side_files) {
    if (is_of_tokenizer(file) || file.content.name.ends_with("processor_config.json")) put_side_files(base, {&file, 1});
  }
}

/// A job may have resized the embedding that it then left frozen.
void check_has_same_tokens(const std::vector<Tensor>& own_base, const std::vector<Tensor>& given_base) {
  const TensorIndex given(given_base);
  for (const Tensor& own : own_base) {
    const Tensor* other = given.find(own.name);
    if (other != nullptr && own.shape.size() == 2 && other->shape.size() == 2 && own.shape[1] == other->shape[1] &&
        own.shape != other->shape)
      throw input_error("has its own '{}' of shape {}, but that of --base has {}; use --merge instead", own.name,
                        to_string(own.shape), to_string(other->shape));
  }
}

}  // namespace

Computing::Computing(Workspace& workspace, Subject subject, const ComputeRequest& request, Selection selection,
                     const std::string& config, bool is_dry)
    : workspace_(workspace),
      catalog_(workspace.inputs.catalog),
      subject_(std::move(subject)),
      request_(request),
      selection_(std::move(selection)),
      is_dry_(is_dry) {
  Checkpoint& checkpoint = subject_.checkpoint;
  // The config at the top of a checkpoint is that of the adapter "default".
  if (!request.adapter.empty() && request.adapter != "default")
    std::erase_if(checkpoint.side_files, [](const SideFile& file) { return file.content.name == adapter_config_name; });
  if (request.empty()) return;
  if (selection_.parts == Parts::optimizer)
    throw usage_error("--only optimizer leaves no weights to dequantise, merge, complete or average");
  given_.side_files = read_given_config(workspace.inputs, config, {}, checkpoint.notes, request.adapter).files;
  if (request.dequantizes) record_.set("dequantize", true);
  if (request.average) {
    average();
  } else if (request.merges ||
             (!request.base.empty() && (has_lora(checkpoint.main()) || checkpoint.format == "peft"))) {
    merge();
  } else {
    if (request.dequantizes) record_.set("source", description_of(checkpoint));
    dequantize_and_configure(checkpoint, selection_.dtype);
    if (request.base.empty()) return;
    supplier_ = open_base();
    // Or the base's scales would be applied to the source's plain weights.
    if (quantised_weight_in(checkpoint.main()) == nullptr)
      blame(request.base, [&] { refuse_if_quantised(supplier_->main(), "the source is not, so add --dequantize"); });
    Checkpoint files{.side_files = supplier_->side_files};
    take_tokenizer(files, checkpoint);
    put_side_files(files, checkpoint.side_files);
    checkpoint.side_files = std::move(files.side_files);
  }
}

void Computing::select(const Selection& selection) {
  reshard::select(request_.average ? Selection{.dtype = selection.dtype} : selection, subject_.checkpoint);
  if (!request_.empty()) spare_what_needs_float32();
  if (request_.dequantizes && !has_dequantized_)
    subject_.checkpoint.notes.remark("the model is not quantised, so --dequantize changes nothing");
}

void Computing::complete() {
  if (!supplier_) return;
  blame(request_.base, [&] { reshard::select({.dtype = selection_.dtype}, *supplier_); });
  supply_from(subject_.checkpoint, std::move(*supplier_), catalog_);
  spare_what_needs_float32();
}

/// Copies have to be compared now, since a computed tensor has none.
void Computing::keep_model(Checkpoint& checkpoint) {
  if (checkpoint.main().tensors.empty()) throw input_error("expected a model, found none");
  reshard::select({.parts = Parts::model}, checkpoint);
  if (!is_dry_) compare_unproved_copies(workspace_, checkpoint, subject_.takes_first_copy);
}

void Computing::dequantize_and_configure(Checkpoint& checkpoint, std::optional<DType> dtype) {
  const Value own = quantization_in(family::config_of(checkpoint, catalog_));
  put_side_file(checkpoint, given_, family::config_name);
  if (!request_.dequantizes) return;
  const Value given = quantization_in(family::config_of(checkpoint, catalog_));
  has_dequantized_ |= dequantize(checkpoint, given.is_dict() ? given : own, {catalog_, dtype});
  if (given.is_dict()) family::edit_config(checkpoint, catalog_, without_quantization);
}

Checkpoint Computing::open_base() {
  Opened base = open_checkpoint(
      workspace_.inputs, or_newest_step(workspace_, {.paths = {request_.base}, .read = {.parts = Parts::model}}));
  blame(base.source->label(), [&] {
    keep_model(base.checkpoint);
    if (has_lora(base.checkpoint.main()))
      throw input_error("is an adapter, but --base expects the model; the adapter is the source");
    record_.set("base", description_of(base.checkpoint));
    dequantize_and_configure(base.checkpoint, selection_.dtype);
  });
  sources_.push_back(std::move(base.source));
  return std::move(base.checkpoint);
}

void Computing::merge() {
  Checkpoint& source = subject_.checkpoint;
  if (!source.main().optimizer().empty() || source.shards > 1 || source.step)
    source.notes.dropped("any optimizer and trainer state, which do not belong to the merged model");
  keep_model(source);
  const bool is_given_for_adapter = given_.side_file(adapter_config_name) != nullptr || request_.base.empty();
  if (is_given_for_adapter) put_side_files(source, given_.side_files);
  record_.set("merge", description_of(source));
  if (!request_.adapter.empty()) record_.set("adapter", request_.adapter);
  Adapter adapter = adapter_in(source, catalog_, request_.adapter);
  if (request_.base.empty() && adapter.base.empty())
    throw usage_error("the source has the adapter alone, so --merge needs its model; give that with --base");

  Checkpoint base{.format = source.format, .training_dtype = source.training_dtype, .side_files = source.side_files};
  if (request_.base.empty()) {
    base.main().tensors = std::move(adapter.base);
    dequantize_and_configure(base, selection_.dtype);
  } else {
    if (!adapter.base.empty()) source.notes.dropped("the source's own base model, since --base names another");
    base = open_base();
    check_has_same_tokens(adapter.base, base.main().tensors);
    if (!is_given_for_adapter) take_tokenizer(base, given_);
    take_tokenizer(base, source);
    if (family::dialect_of(base, family::config_of(base, catalog_)) != family::Dialect::hub)
      family::to_dialect(base, family::Dialect::hub, catalog_);
  }
  blame(request_.base, [&] {
    refuse_if_quantised(base.main(),
                        "merge into the 16-bit original with --base, or add --dequantize if it is FP8 or MXFP4");
  });
  std::erase_if(base.side_files, [](const SideFile& file) {
    return file.content.name == adapter_config_name || file.content.name == lora_settings_name;
  });
  merge_into(base, adapter, {catalog_, selection_.dtype});
  source.notes.add(base.notes);
  std::tie(base.notes, base.step) = std::tie(source.notes, source.step);
  source = std::move(base);
}

/// The selection applies to each source, so that it can leave out what they do not share.
void Computing::average() {
  const AverageRequest& request = *request_.average;
  Checkpoint& last = subject_.checkpoint;
  std::vector<Opened> earlier;
  for (const SourceRequest& source : request.earlier) earlier.push_back(open_checkpoint(workspace_.inputs, source));
  std::vector<Averaged> sources;
  Value described = Value::list();
  Selection names = selection_;
  names.dtype.reset();
  for (size_t i = 0; i <= earlier.size(); ++i) {
    const Averaged& source = sources.emplace_back(
        i < earlier.size() ? Averaged{&earlier[i].checkpoint, earlier[i].source->label(), request.weights.at(i)}
                           : Averaged{&last, subject_.label, request.weights.at(i)});
    blame(source.label, [&] {
      keep_model(*source.checkpoint);
      Value description = description_of(*source.checkpoint);
      description.set("weight", source.weight);
      described.push_back(description);
      dequantize_and_configure(*source.checkpoint, selection_.dtype);
      reshard::select(names, *source.checkpoint);
    });
  }
  for (size_t i = earlier.size(); i-- > 0;) {
    const Checkpoint& other = earlier[i].checkpoint;
    if (last.side_file(family::config_name) == nullptr) put_side_files(last, other.side_files);
    if (const Value config = family::config_of(other, catalog_);
        !config.is_none() && config != family::config_of(last, catalog_))
      last.notes.remark("the sources have different {} files, and the output has the last one", family::config_name);
  }
  for (Opened& one : earlier) {
    if (one.checkpoint.side_file(family::config_name) == nullptr)
      put_side_file(one.checkpoint, last, family::config_name);
    last.notes.add(one.checkpoint.notes);
    sources_.push_back(std::move(one.source));
  }
  const double total = request.normalizes ? std::accumulate(request.weights.begin(), request.weights.end(), 0.0) : 1;
  const AreEqual are_equal = [&](const Tensor& a, const Tensor& b) {
    return have_equal_values(workspace_, last, a, b);
  };
  average_into_last(sources, total, {catalog_, selection_.dtype}, is_dry_ ? nullptr : are_equal);
  last.notes.dropped("any optimizer and trainer state, which do not belong to the average");
  record_.set("average", Value::dict({{"sources", described}, {"divisor", total}}));
}

/// A router's bias decides by differences that 16 bits would lose, in whatever format it is written.
void Computing::spare_what_needs_float32() {
  Checkpoint& checkpoint = subject_.checkpoint;
  if (const auto fit = family::Fit::of(family::config_of(checkpoint, catalog_), checkpoint.main().tensors))
    spare_float32(checkpoint, *fit);
}

Value Computing::description_of(const Checkpoint& checkpoint) const {
  return Value::dict({{"format", checkpoint.format},
                      {"step", checkpoint.step ? Value(*checkpoint.step) : Value()},
                      {"fingerprint", fingerprint_of(checkpoint, catalog_).text}});
}

}  // namespace reshard
