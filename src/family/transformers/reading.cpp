#include "family/transformers/reading.hpp"

#include <algorithm>
#include <numeric>

namespace reshard::family {
namespace {

/// Without its numbers and holes.
std::string skeleton_of(std::string_view name) {
  std::string skeleton;
  bool is_in_hole = false;
  for (const char letter : name) {
    is_in_hole = is_in_hole || letter == '{';
    if (!is_in_hole && (letter < '0' || letter > '9')) skeleton += letter;
    is_in_hole = is_in_hole && letter != '}';
  }
  return skeleton;
}

Place place_from(const Entry& entry, const Captures& captures) {
  Place place{.entry = &entry, .rest = captures.stars.empty() ? "" : captures.stars.front()};
  for (const auto& [hole, number] : captures.numbers) {
    if (hole == "expert") {
      place.expert = number;
    } else {
      place.numbers.push_back(number);
    }
  }
  return place;
}

}  // namespace

std::string Form::pattern_of(const Architecture& architecture, const Entry& entry) const {
  const auto own = exceptions.find(&entry);
  return architecture.pattern_of(entry, own == exceptions.end() ? style : own->second);
}

std::string Form::name_of(const Architecture& architecture, const Place& place) const {
  Captures captures{{place.rest}, {{"expert", place.expert}}};
  for (size_t hole = 0; hole < place.numbers.size(); ++hole)
    captures.numbers[{static_cast<char>('i' + hole)}] = place.numbers[hole];
  return wrapper + Pattern(pattern_of(architecture, *place.entry)).fill(captures);
}

bool fits(const Dims& shape, const std::optional<Lengths>& lengths) {
  return !lengths || std::ranges::equal(shape, *lengths, [](int64_t found, std::optional<int64_t> wanted) {
    return found == wanted.value_or(std::max<int64_t>(found, 1));
  });
}

Reading::Reading(const Architecture& architecture, const std::vector<Tensor>& model, std::string wrapper)
    : form{.wrapper = std::move(wrapper)}, ranking_(style::count) {
  for (const Entry& entry : architecture.entries) {
    std::map<std::string, uint32_t> spellings;
    for (Style style = 0; style < style::count; ++style)
      spellings[architecture.pattern_of(entry, style)] |= 1U << style;
    for (const auto& [text, styles] : spellings) {
      if (text.ends_with('*')) {
        if (text != "*") with_stars_.push_back({Pattern(text), &entry, styles});
      } else {
        by_skeleton_.emplace(skeleton_of(text), Spelling{Pattern(text), &entry, styles});
      }
    }
  }

  std::vector<std::vector<Candidate>> candidates;
  std::array<int64_t, style::count> votes{};
  for (const Tensor& tensor : model) {
    uint32_t styles = 0;
    for (const Candidate& one : candidates.emplace_back(candidates_for(tensor.name))) styles |= one.styles;
    for (Style style = 0; style < style::count; ++style) votes.at(style) += styles >> style & 1U;
  }
  std::iota(ranking_.begin(), ranking_.end(), 0);
  std::ranges::sort(ranking_, {}, [&](Style style) { return std::pair(-votes.at(style), style ^ style::saved); });
  form.style = ranking_.front();

  for (size_t index = 0; index < model.size(); ++index) {
    if (candidates[index].empty()) {
      places.emplace_back();
      continue;
    }
    // A tensor that is only transposed for the disk keeps its name, so its shape must tell.
    const Candidate& best = *std::ranges::min_element(candidates[index], {}, [&](const Candidate& one) {
      const auto& [entry, numbers, expert, rest] = one.place;
      return std::tuple(std::ranges::find(ranking_, best_of(one.styles)) - ranking_.begin(),
                        !fits(model[index].shape, Architecture::shape_of(*entry, numbers)), entry->is_piece);
    });
    places.emplace_back(best.place);
    if (best_of(best.styles) != form.style) form.exceptions.emplace(best.place.entry, best_of(best.styles));
    if (best.place.entry->is_piece) form.in_pieces.insert(best.place.entry->packing);
  }
}

std::optional<Place> Reading::find(const std::string& name) const {
  const std::vector<Candidate> candidates = candidates_for(name);
  if (candidates.empty()) return std::nullopt;
  return std::ranges::min(candidates, {},
                          [&](const Candidate& one) {
                            return std::pair(
                                std::ranges::find(ranking_, best_of(one.styles)) - ranking_.begin(),
                                one.place.entry->is_piece != form.in_pieces.contains(one.place.entry->packing));
                          })
      .place;
}

std::vector<Reading::Candidate> Reading::candidates_for(std::string_view name) const {
  std::vector<Candidate> found;
  if (!name.starts_with(form.wrapper)) return found;
  name.remove_prefix(form.wrapper.size());
  const auto attempt = [&](const Spelling& spelling) {
    if (const std::optional<Captures> captures = spelling.pattern.match(name))
      found.push_back({place_from(*spelling.entry, *captures), spelling.styles});
  };
  const auto [begin, end] = by_skeleton_.equal_range(skeleton_of(name));
  std::for_each(begin, end, [&](const auto& entry) { attempt(entry.second); });
  if (found.empty()) std::ranges::for_each(with_stars_, attempt);
  return found;
}

Style Reading::best_of(uint32_t styles) const {
  return *std::ranges::find_if(ranking_, [&](Style style) { return (styles >> style & 1U) != 0; });
}

std::string wrapper_in(const Architecture& architecture, const std::vector<Tensor>& model) {
  const auto known_under = [&](const std::string& wrapper) {
    const Reading reading(architecture, model, wrapper);
    return static_cast<size_t>(std::ranges::count_if(reading.places, &std::optional<Place>::has_value));
  };
  std::string best;
  size_t most = known_under(best);
  constexpr int deepest = 4;
  const std::string name = model.empty() ? "" : model[model.size() / 2].name;
  size_t dot = name.find('.');
  for (int depth = 0; depth < deepest && dot != std::string::npos && 2 * most <= model.size(); ++depth) {
    if (const size_t known = known_under(name.substr(0, dot + 1)); known > most && 2 * known > model.size())
      std::tie(best, most) = std::tuple(name.substr(0, dot + 1), known);
    dot = name.find('.', dot + 1);
  }
  return best;
}

}  // namespace reshard::family
