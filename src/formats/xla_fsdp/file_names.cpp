#include "formats/xla_fsdp/file_names.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace reshard::xla_fsdp {
namespace {

constexpr std::string_view digits = "0123456789";

bool ends_with_word(std::string_view text, std::string_view word) {
  if (text.ends_with('-') || text.ends_with('_')) text.remove_suffix(1);
  return text.ends_with(word);
}

/// The template in which the number at `rank_at` of the first name is the rank.
Value template_with_rank_at(const std::string& name, size_t rank_at, int64_t world) {
  Value parts = Value::list();
  size_t taken = 0;
  for (size_t at = name.find_first_of(digits); at != std::string::npos;) {
    const size_t end = std::min(name.find_first_not_of(digits, at), name.size());
    const bool is_world = parse_count(name.substr(at, end - at)) == world && ends_with_word(name.substr(0, at), "of");
    if (at == rank_at || is_world) {
      parts.push_back(name.substr(taken, at - taken));
      parts.push_back(Value::list({at == rank_at ? "rank" : "world", name[at] == '0' ? end - at : 1}));
      taken = end;
    }
    at = name.find_first_of(digits, end);
  }
  parts.push_back(name.substr(taken));
  return parts;
}

}  // namespace

std::optional<Value> infer_template(const std::vector<std::string>& names) {
  const std::string& first = names.front();
  const int64_t world = std::ssize(names);
  for (size_t at = first.find('0'); at != std::string::npos; at = first.find('0', at + 1)) {
    if (at != 0 && contains(digits, first.substr(at - 1, 1))) continue;
    if (world == 1 && !ends_with_word(first.substr(0, at), "rank")) continue;
    Value parts = template_with_rank_at(first, at, world);
    int64_t rank = 0;
    if (std::ranges::all_of(names, [&](const std::string& name) { return name == file_name(parts, rank++, world); }))
      return parts;
  }
  return std::nullopt;
}

Value template_of_pattern(const std::string& pattern) {
  const std::vector<std::string> texts = split(pattern, '*');
  if (texts.size() != 3) {
    throw usage_error("expected a name with two *, for the rank and the world size, found '{}'", pattern);
  }
  return Value::list({texts[0], Value::list({"rank", 1}), texts[1], Value::list({"world", 1}), texts[2]});
}

std::string file_name(const Value& name_template, int64_t rank, int64_t world) {
  constexpr int64_t widest = 32;
  std::string name;
  for (const Value& part : name_template.items()) {
    name += part.is_text() ? part.as_text()
                           : fmt::format("{:0{}}", part.item(0) == "rank" ? rank : world,
                                         std::clamp<int64_t>(part.item(1).as_integer(), 1, widest));
  }
  return name;
}

std::string glob_of(const Value& name_template) {
  std::string glob;
  for (const Value& part : name_template.items()) glob += part.is_text() ? escape_glob(part.as_text()) : "+([0-9])";
  return glob;
}

Value default_file(const std::string& part) {
  return Value::dict(
      {{"name", template_of_pattern("rank-*-of-*-" + part + ".pth")}, {"keys", Value::list({part, "shard_metadata"})}});
}

}  // namespace reshard::xla_fsdp
