#include "pytorch/training_step.hpp"

#include <algorithm>
#include <cmath>

#include "codec/json.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

std::optional<int64_t> as_step(std::optional<double> number) {
  constexpr double largest = 1e15;
  if (!number || !(*number >= 0 && *number < largest) || std::floor(*number) != *number) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::optional<int64_t> step_in(const Value& tree, const Checkpoint& checkpoint, const Catalog& catalog) {
  for (const char* key : of_all_trainers(&Trainer::step_keys)) {
    const Value value = tree.get(key);
    if (value.is_number()) return as_step(value.as_number());
    if (value.is_tensor()) return as_step(checkpoint.attached.at(value.as_tensor()).number(catalog));
  }
  return std::nullopt;
}

Value trainer_state(const Checkpoint& checkpoint, const Catalog& catalog) {
  try {
    if (const auto text = checkpoint.side_text("trainer_state.json", catalog)) return parse_python_json(*text);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the file only travels, so it need not be well-formed
  }
  return {};
}

}  // namespace

std::optional<int64_t> training_step(const Checkpoint& checkpoint, const Catalog& catalog) {
  for (const auto& [key, type] : {std::pair("timestamp", "Timestamp"), std::pair("timer", "Timer")}) {  // Composer's.
    if (const Value batch = checkpoint.state.get("state").get(key).get(type).get("batch"); batch.is_integer())
      return batch.as_integer();
  }
  for (const Value& tree :
       {checkpoint.state, checkpoint.state.get("train_state"), trainer_state(checkpoint, catalog)}) {
    if (const auto step = step_in(tree, checkpoint, catalog)) return step;
  }
  std::optional<int64_t> highest;
  for (const Tensor& tensor : checkpoint.main().optimizer().tensors) {
    if (tensor.slot == "step") highest = std::max(highest, as_step(tensor.number(catalog)));
  }
  return highest;
}

}  // namespace reshard
