/// Between the keys of `config.json` and those of a framework's own settings, by the maps in a family's file.
#pragma once

#include "family/family.hpp"

namespace reshard::family {

/// A dict with the keys of `map`, and the values that it finds for them in `facts`.
[[nodiscard]] Value map_keys(const Value& map, const Value& facts);

/// The `config.json` for a framework's settings.
[[nodiscard]] Value config_from(const Family& family, Dialect dialect, const Value& facts);
/// The reverse. Throws if the config asks for something that `framework` lacks.
[[nodiscard]] Value settings_from(const Family& family, Dialect dialect, const Value& facts,
                                  std::string_view framework);

/// The first of `facts` that has a value which `needs` does not list, as in "swiglu: False".
[[nodiscard]] std::optional<std::string> unmet_need(const Value& needs, const Value& facts);
/// Likewise a setting that is on, that may change what the model computes, and that the dialect does not know.
[[nodiscard]] std::optional<std::string> unknown_setting(const Value& dialect, const Value& settings);
/// Where a config disagrees with the one that a job's settings make, in something that no shape would show.
[[nodiscard]] std::optional<std::string> disagreement(const Value& dialect, const Value& given, const Value& made);
[[nodiscard]] Value with_defaults(const Value& dialect, const Value& settings);
/// 1 and 1.0 are the same setting.
[[nodiscard]] bool are_equal(const Value& a, const Value& b);
/// `dict` with more entries, or other values.
[[nodiscard]] Value with_entries(const Value& dict, std::initializer_list<Value::Entry> more);

}  // namespace reshard::family
