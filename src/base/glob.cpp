#include <algorithm>
#include <map>

#include <fnmatch.h>

#include "base/text.hpp"

namespace reshard {
namespace {

/// One way through the choices of a pattern, and the longest plain text in it.
struct PlainGlob {
  std::string pattern;
  std::string needle;
};

/// Where the group that opens at `open` has its bars and its end.
std::vector<size_t> ends_of_choices(const std::string& pattern, size_t open) {
  std::vector<size_t> ends;
  for (size_t at = open + 1, depth = 1; at < pattern.size(); ++at) {
    depth += pattern[at] == '(' ? 1 : 0;
    if (depth == 1 && (pattern[at] == '|' || pattern[at] == ')')) ends.push_back(at);
    if (pattern[at] == ')' && --depth == 0) return ends;
  }
  return {};
}

void spell_out(const std::string& pattern, std::vector<PlainGlob>& all) {
  constexpr size_t most = 256;
  const size_t open = pattern.find('(');
  const bool is_plain_before =
      open != std::string::npos && open > 0 && pattern.find('\\') == std::string::npos &&
      (pattern.find('[') > open || pattern.rfind(']', open) + 1 > pattern.rfind('[', open) + 2);
  const bool is_choice = is_plain_before && (pattern[open - 1] == '@' || pattern[open - 1] == '?') && all.size() < most;
  const std::vector<size_t> ends = is_choice ? ends_of_choices(pattern, open) : std::vector<size_t>();
  if (ends.empty()) {
    std::string& needle = all.emplace_back(PlainGlob{pattern}).needle;
    const size_t plain = std::min(pattern.find_first_of("([\\"), pattern.size());
    for (size_t at = 0, end = 0; at < plain; at = end + 1) {
      end = std::min(pattern.find_first_of("*?+@!", at), plain);
      if (end - at > needle.size()) needle = pattern.substr(at, end - at);
    }
    return;
  }
  const std::string before = pattern.substr(0, open - 1);
  const std::string after = pattern.substr(ends.back() + 1);
  if (pattern[open - 1] == '?') spell_out(before + after, all);
  for (size_t at = open + 1; const size_t end : ends) {
    spell_out(std::string(before).append(pattern, at, end - at).append(after), all);
    at = end + 1;
  }
}

}  // namespace

/// The C library takes microseconds over a pattern with choices, and some are held against each of 100,000 names.
bool matches_glob(std::string_view pattern, const std::string& text) {
  thread_local std::map<std::string, std::vector<PlainGlob>, std::less<>> known;
  auto found = known.find(pattern);
  if (found == known.end()) {
    if (constexpr size_t most_known = 1024; known.size() == most_known) known.clear();
    found = known.try_emplace(std::string(pattern)).first;
    spell_out(found->first, found->second);
  }
  return std::ranges::any_of(found->second, [&](const PlainGlob& one) {
    return contains(text, one.needle) && ::fnmatch(one.pattern.c_str(), text.c_str(), FNM_EXTMATCH) == 0;
  });
}

}  // namespace reshard
