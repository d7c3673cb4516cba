#include "transform/rules/pattern.hpp"

#include <ranges>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace reshard {

Pattern::Pattern(std::string text, bool has_holes) : text_(std::move(text)), runs_(1) {
  for (size_t at = 0; at < text_.size();) {
    const size_t next = std::min(text_.find_first_of(has_holes ? "*{" : "*", at), text_.size());
    if (next != at) {
      runs_.back().push_back({text_.substr(at, next - at)});
      at = next;
    } else if (text_[at] == '*') {
      runs_.emplace_back();
      ++at;
    } else {
      const size_t close = text_.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at + 1);
      if (close == at + 1 || close == std::string::npos || text_[close] != '}')
        throw input_error("expected a hole such as {{layer}} in '{}', with small letters between the braces", text_);
      runs_.back().push_back({text_.substr(at + 1, close - at - 1), true});
      at = close + 1;
    }
  }
}

std::set<std::string> Pattern::holes() const {
  std::set<std::string> names;
  for (const Run& run : runs_) {
    for (const Token& token : run) {
      if (token.is_hole) names.insert(token.text);
    }
  }
  return names;
}

std::optional<size_t> Pattern::match_at(const Run& run, std::string_view name, size_t at,
                                        std::map<std::string, int64_t>& numbers) {
  constexpr std::string_view digits = "0123456789";
  for (const Token& token : run) {
    if (!token.is_hole) {
      if (!name.substr(at).starts_with(token.text)) return std::nullopt;
      at += token.text.size();
      continue;
    }
    // Only a whole number without leading zeros, so that filling the hole gives the same name again.
    const std::string_view written = name.substr(at, name.find_first_not_of(digits, at) - at);
    const std::optional<int64_t> number = parse_count(written);
    if (!number || written != std::to_string(*number) || (at != 0 && contains(digits, name.substr(at - 1, 1))))
      return std::nullopt;
    if (numbers.emplace(token.text, *number).first->second != *number) return std::nullopt;
    at += written.size();
  }
  return at;
}

std::optional<Captures> Pattern::match(std::string_view name) const {
  // Most names fail here, before anything is allocated.
  const auto is_text = [](const Run& run, size_t at) { return !run.empty() && !run[at].is_hole; };
  if ((is_text(runs_.front(), 0) && !name.starts_with(runs_.front().front().text)) ||
      (is_text(runs_.back(), runs_.back().size() - 1) && !name.ends_with(runs_.back().back().text)))
    return std::nullopt;
  for (const Run& run : runs_ | std::views::reverse) {
    for (const Token& token : run | std::views::reverse) {
      if (!token.is_hole && !contains(name, token.text)) return std::nullopt;
    }
  }
  Captures captures;
  std::optional<size_t> end = match_at(runs_.front(), name, 0, captures.numbers);
  for (size_t i = 1; end && i < runs_.size(); ++i) {
    const size_t begin = *std::exchange(end, std::nullopt);
    for (size_t at = begin; !end && at <= name.size(); ++at) {
      std::map<std::string, int64_t> numbers = captures.numbers;
      end = match_at(runs_[i], name, at, numbers);
      if (i + 1 == runs_.size() && end != name.size()) end.reset();
      if (!end) continue;
      captures.stars.emplace_back(name.substr(begin, at - begin));
      captures.numbers = std::move(numbers);
    }
  }
  return end == name.size() ? std::optional(std::move(captures)) : std::nullopt;
}

std::string Pattern::fill(const Captures& captures) const {
  std::string name;
  for (size_t i = 0; i < runs_.size(); ++i) {
    if (i != 0) name += captures.stars.at(i - 1);
    for (const Token& token : runs_[i])
      name += token.is_hole ? std::to_string(captures.numbers.at(token.text)) : token.text;
  }
  return name;
}

}  // namespace reshard
