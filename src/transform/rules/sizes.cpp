#include "transform/rules/sizes.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

/// From left to right.
std::optional<int64_t> value_of_product(const std::string& text, const Value& config) {
  int64_t product = 1;
  for (size_t at = 0; at <= text.size();) {
    const size_t end = std::min(text.find_first_of("*/", at), text.size());
    const std::string word(trimmed(std::string_view(text).substr(at, end - at)));
    const Value factor = parse_count(word) ? Value(*parse_count(word)) : config.get(word);
    if (!factor.is_integer() || factor.as_integer() <= 0) return std::nullopt;
    product =
        at != 0 && text[at - 1] == '/' ? product / factor.as_integer() : checked_multiply(product, factor.as_integer());
    at = end + 1;
  }
  return product > 0 ? std::optional(product) : std::nullopt;
}

std::optional<int64_t> value_of_sum(const std::string& text, const Value& config) {
  int64_t sum = 0;
  for (const std::string& term : split(text, '+')) {
    const std::optional<int64_t> number = value_of_product(term, config);
    if (!number) return std::nullopt;
    sum = checked_add(sum, *number);
  }
  return sum > 0 ? std::optional(sum) : std::nullopt;
}

}  // namespace

bool is_size(const Value& value) { return value.is_text() || (value.is_integer() && value.as_integer() > 0); }

std::optional<int64_t> find_size(const Value& size, const Value& config) {
  if (!size.is_text()) return is_size(size) ? std::optional(size.as_integer()) : std::nullopt;
  for (const std::string& choice : split(size.as_text(), '|')) {
    if (const std::optional<int64_t> number = value_of_sum(choice, config)) return number;
  }
  return std::nullopt;
}

int64_t size_from(const Value& size, const Value& config) {
  if (const std::optional<int64_t> number = find_size(size, config)) return *number;
  throw input_error(
      "a rule needs {} from config.json, which is not there; put that file beside the source, or write the number",
      describe(size));
}

}  // namespace reshard
