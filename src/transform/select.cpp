#include "transform/select.hpp"

namespace reshard {
namespace {

void keep_only(Checkpoint& checkpoint, Parts parts) {
  if (parts == Parts::all) return;
  if (parts == Parts::model) {
    if (checkpoint.model.empty()) throw input_error("has no model, which --only model asks for");
    checkpoint.optimizer = {};
  } else {
    if (checkpoint.optimizer.empty()) throw input_error("has no optimizer, which --only optimizer asks for");
    checkpoint.model.clear();
    checkpoint.model_extras = Value::dict();
  }
  checkpoint.state = Value::dict();
  checkpoint.shard_state.clear();
  std::erase_if(checkpoint.side_files,
                [&](const SideFile& file) { return parts != Parts::model || !file.describes_model; });
}

void cast_model(Checkpoint& checkpoint, DType dtype) {
  for (Tensor& tensor : checkpoint.model) {
    if (is_castable(tensor.dtype)) tensor.dtype = dtype;
  }
}

}  // namespace

void select(const Selection& selection, Checkpoint& checkpoint) {
  keep_only(checkpoint, selection.parts);
  if (selection.dtype) cast_model(checkpoint, *selection.dtype);
}

Value to_value(const Selection& selection) {
  Value options = Value::dict();
  if (selection.parts != Parts::all) options.set("only", selection.parts == Parts::model ? "model" : "optimizer");
  if (selection.dtype) options.set("dtype", name_of(*selection.dtype));
  return options;
}

}  // namespace reshard
