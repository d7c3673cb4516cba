#include "pytorch/optimizer_ids.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

/// Bounds the search, in numbers stored. Two groups of a thousand parameters need half of it.
constexpr size_t search_budget = 4'000'000;
constexpr size_t skipped = SIZE_MAX;

/// The ways to deal out the candidates, as a graph with a layer of moves for each. A node is how full each group is.
struct Move {
  size_t from;
  size_t to;
  size_t id;  ///< The id that takes the layer's candidate, or `skipped`.
};
using Layers = std::vector<std::vector<Move>>;

std::optional<Layers> explore(const IdProblem& problem) {
  using Filled = std::vector<uint32_t>;
  Layers layers(problem.candidates.size());
  std::map<Filled, size_t> nodes{{Filled(problem.groups.size()), 0}};
  size_t spent = 0;
  for (size_t candidate = 0; candidate < layers.size(); ++candidate) {
    std::map<Filled, size_t> next;
    for (const auto& [filled, from] : nodes) {
      const auto move = [&, node = from](Filled target, size_t id) {
        layers[candidate].push_back({node, next.try_emplace(std::move(target), next.size()).first->second, id});
      };
      size_t first_id = 0;
      for (size_t group = 0; group < filled.size(); first_id += problem.groups[group++].size) {
        if (filled[group] == problem.groups[group].size || !problem.fits(first_id + filled[group], candidate)) continue;
        Filled fuller = filled;
        ++fuller[group];
        move(std::move(fuller), first_id + filled[group]);
      }
      const size_t wanted = problem.has_state.size() - std::accumulate(filled.begin(), filled.end(), size_t{0});
      if (wanted < layers.size() - candidate) move(filled, skipped);
      if (spent + next.size() * filled.size() > search_budget) return std::nullopt;
    }
    if (next.empty()) return std::nullopt;
    spent += next.size() * problem.groups.size();
    nodes = std::move(next);
  }
  return layers;  // No candidate is skipped unless enough remain, so the one last node has every group full.
}

bool is_named_like_bias_or_norm(const IdCandidate& candidate) {
  std::string name = candidate.name;
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return contains(name, "bias") || contains(name, "norm") || name.starts_with("ln_") || contains(name, ".ln_");
}

bool is_vector(const IdCandidate& candidate) { return !candidate.is_matrix; }

struct DecayHabit {
  bool (*is_exempt)(const IdCandidate&);
  std::string_view who;
};
constexpr std::array decay_habits{DecayHabit{is_named_like_bias_or_norm, "biases and norms"},
                                  DecayHabit{is_vector, "tensors of fewer than two axes"}};

/// The one answer that the habits about weight decay give, if they give any and agree.
std::optional<std::vector<size_t>> settle_by_decay(const IdProblem& problem, Notes& notes) {
  std::vector<bool> exempt;
  for (const IdGroup& group : problem.groups) exempt.insert(exempt.end(), group.size, group.weight_decay == 0.0);
  if (std::ranges::adjacent_find(exempt, std::not_equal_to()) == exempt.end()) return std::nullopt;
  std::optional<std::vector<size_t>> answer;
  std::string_view who;
  for (const DecayHabit& habit : decay_habits) {
    IdProblem narrower = problem;
    narrower.fits = [&](size_t id, size_t candidate) {
      return exempt[id] == habit.is_exempt(problem.candidates[candidate]) && problem.fits(id, candidate);
    };
    const auto match = match_ids(narrower);
    if (!match) continue;
    if (!match->is_settled(problem) || (answer && *answer != match->chosen)) return std::nullopt;
    if (!answer) who = habit.who;
    answer = match->chosen;
  }
  if (answer) {
    notes.guessed("the optimizer's ids were named by assuming that {} have no weight decay; see --optimizer-names",
                  who);
  }
  return answer;
}

}  // namespace

bool IdMatch::is_settled(const IdProblem& problem) const {
  for (size_t id = 0; id < possible.size(); ++id) {
    if (problem.has_state[id] && possible[id].size() > 1) return false;
  }
  return true;
}

std::optional<IdMatch> match_ids(const IdProblem& problem) {
  const size_t ids = problem.has_state.size();
  const std::optional<Layers> layers = ids > problem.candidates.size() ? std::nullopt : explore(problem);
  if (!layers) return std::nullopt;
  IdMatch match{std::vector<size_t>(ids), std::vector<std::vector<size_t>>(ids)};
  std::vector<size_t> alive{0};
  size_t on_path = 0;
  for (size_t candidate = layers->size(); candidate-- > 0;) {
    std::vector<size_t> before;
    const Move* taken = nullptr;
    for (const Move& move : (*layers)[candidate]) {
      if (!std::ranges::binary_search(alive, move.to)) continue;
      before.push_back(move.from);
      if (move.to == on_path && (taken == nullptr || move.id == skipped)) taken = &move;
      if (move.id == skipped) continue;
      std::vector<size_t>& possible = match.possible[move.id];
      if (possible.empty() || possible.back() != candidate) possible.push_back(candidate);
    }
    ensure(taken != nullptr, "every node to have been reached by a move");
    if (taken->id != skipped) match.chosen[taken->id] = candidate;
    on_path = taken->from;
    std::ranges::sort(before);
    alive = std::move(before);
  }
  return match;
}

std::optional<std::vector<size_t>> settle_ids(const IdProblem& problem, Notes& notes) {
  const auto match = match_ids(problem);
  if (match && match->is_settled(problem)) {
    if (std::ranges::any_of(match->possible, [](const auto& possible) { return possible.size() > 1; })) {
      notes.guessed("some optimizer ids have no state that identifies them, and were given the first names that fit");
    }
    return match->chosen;
  }
  IdProblem likely = problem;
  likely.fits = [&](size_t id, size_t at) { return !problem.candidates[at].unlikely && problem.fits(id, at); };
  const auto likely_match = match_ids(likely);
  if (!likely_match) return settle_by_decay(problem, notes);
  auto answer = likely_match->is_settled(problem) ? likely_match->chosen : settle_by_decay(likely, notes);
  if (answer && std::ranges::any_of(problem.candidates, &IdCandidate::unlikely)) {
    notes.guessed("the optimizer's ids were named by leaving out tensors that look like buffers or tied copies");
  }
  return answer;
}

std::vector<size_t> apply_given_names(const IdProblem& problem, const std::vector<std::string>& names) {
  if (names.size() != problem.has_state.size()) {
    throw usage_error("--optimizer-names lists {}, but the optimizer has {}", counted(std::ssize(names), "name"),
                      counted(std::ssize(problem.has_state), "id"));
  }
  std::unordered_map<std::string, size_t> unused;
  for (size_t i = 0; i < problem.candidates.size(); ++i) unused.emplace(problem.candidates[i].name, i);
  std::vector<size_t> chosen;
  for (const std::string& name : names) {
    const auto entry = unused.extract(name);
    if (!entry) throw usage_error("--optimizer-names lists '{}' twice, or the model has no such parameter", name);
    if (!problem.fits(chosen.size(), entry.mapped())) {
      throw usage_error("--optimizer-names gives id {} the name '{}', but its state does not fit that parameter",
                        chosen.size(), name);
    }
    chosen.push_back(entry.mapped());
  }
  return chosen;
}

}  // namespace reshard
