#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "transform/rules/sizes.hpp"
#include "transform/rules/steps.hpp"

namespace reshard {
namespace {

/// The settings of one step, each of which must be asked for.
class StepSettings {
 public:
  StepSettings(std::string step, Value all) : step_(std::move(step)), left_(std::move(all)) {
    if (!left_.is_dict()) throw input_error("expects an object for the step '{}', found {}", step_, describe(left_));
  }

  Value take(const char* key, std::string_view expected, const std::function<bool(const Value&)>& accepts,
             const Value& otherwise = {}) {
    Value value = left_.has(key) ? left_.at(key) : otherwise;
    if (!accepts(value))
      throw input_error("expects {} for '{}' of the step '{}', found {}", expected, key, step_, describe(value));
    left_ = left_.without({key});
    return value;
  }

  size_t axis() {
    const auto accepts = [](const Value& v) {
      return v.is_integer() && v.as_integer() >= 0 && v.as_integer() < int64_t{max_ndim};
    };
    return take("axis", "an axis", accepts, 0).as_integer();
  }
  Value size(const char* key, const Value& otherwise = {}) { return take(key, "a size", is_size, otherwise); }
  std::vector<Value> parts(size_t count) {
    const auto accepts = [&](const Value& v) {
      return count > 1 && v.is_sequence() && v.items().size() == count && std::ranges::all_of(v.items(), is_size);
    };
    return take("parts", "two or more names, and a size for each,", accepts, Value::list(std::vector<Value>(count, 1)))
        .items();
  }
  std::vector<Value> sizes(const char* key) {
    const auto accepts = [](const Value& v) {
      return v.is_sequence() && v.items().size() > 1 && std::ranges::all_of(v.items(), is_size);
    };
    return take(key, "two or more sizes", accepts).items();
  }
  std::optional<int64_t> position(const char* key, size_t count) {
    const auto accepts = [&](const Value& v) {
      return v.is_none() ||
             (count > 1 && v.is_integer() && v.as_integer() >= 0 && std::cmp_less(v.as_integer(), count));
    };
    const Value value = take(key, "a position in the list of 'to'", accepts);
    return value.is_none() ? std::nullopt : std::optional(value.as_integer());
  }
  std::vector<Value> shape(const char* key) {
    const auto accepts = [](const Value& v) {
      return v.is_sequence() && std::ranges::count(v.items(), Value(-1)) <= 1 &&
             std::ranges::all_of(v.items(), [](const Value& length) { return is_size(length) || length == -1; });
    };
    return take(key, "a list of sizes, with at most one -1,", accepts).items();
  }
  Dims order() {
    const auto accepts = [](const Value& v) {
      bool has_all = v.is_sequence() && v.items().size() <= max_ndim;
      for (size_t axis = 0; has_all && axis < v.items().size(); ++axis)
        has_all = std::ranges::count(v.items(), Value(axis)) == 1;
      return has_all;
    };
    return take("axes", "a list with each axis once", accepts).as_dims();
  }

  void finish() const {
    if (!left_.empty())
      throw input_error("has the unknown field {} in the step '{}'", describe(left_.entries().front().first), step_);
  }

 private:
  std::string step_;
  Value left_;
};

}  // namespace

RuleStep parse_step(const Value& entry, size_t inputs, size_t outputs) {
  using enum RuleStep::Kind;
  if (!entry.is_dict() || entry.entries().size() != 1)
    throw input_error(R"(expects a step such as {{"split": {{"axis": 0}}}}, found {})", describe(entry));
  const std::string& name = entry.entries().front().first.as_text();
  StepSettings settings(name, entry.at(name));
  RuleStep step;
  if (name == "split" || name == "concatenate") {
    const bool splits = name == "split";
    step = {split,
            !splits,
            settings.axis(),
            splits ? to_hole : match_hole,
            settings.parts(splits ? outputs : inputs),
            settings.size("groups", 1)};
  } else if (name == "stack" || name == "unstack") {
    const auto is_hole = [](const Value& v) { return v.is_text() && matches_glob("+([a-z_])", v.as_text()); };
    step = {stack, name == "unstack", settings.axis(), settings.take("hole", "the name of a hole", is_hole).as_text()};
  } else if (name == "permute") {
    step = {.kind = permute, .order = settings.order()};
  } else if (name == "reshape") {
    step = {.kind = reshape, .from = settings.shape("from"), .to = settings.shape("to")};
  } else if (name == "rotary") {
    step = {.kind = rotary, .count = settings.size("heads")};
  } else if (name == "interleave" || name == "deinterleave") {
    step = {.kind = RuleStep::Kind::interleave, .is_inverse = name != "interleave", .axis = settings.axis()};
  } else if (name == "regroup") {
    step = {.kind = regroup,
            .axis = settings.axis(),
            .parts = settings.sizes("parts"),
            .from = {settings.size("from", 1)},
            .to = {settings.size("to", 1)},
            .only_to = settings.position("only", outputs)};
  } else if (name == "add_one") {
    step = {.kind = add};
  } else if (name == "times_root") {
    step = {.kind = times_root, .count = settings.size("of")};
  } else if (name == "pad") {
    step = {.kind = pad, .axis = settings.axis(), .from = {settings.size("from")}, .to = {settings.size("to")}};
  } else {
    throw input_error(
        "has the unknown step '{}'; the steps are split, concatenate, stack, unstack, permute, reshape, rotary, "
        "interleave, deinterleave, regroup, add_one, times_root and pad",
        name);
  }
  settings.finish();
  return step;
}

}  // namespace reshard
