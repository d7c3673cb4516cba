#include "family/transformers/architecture.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/family.hpp"

namespace reshard::family {
namespace {

using Patterns = std::array<std::string, 4>;

std::vector<Value> items_of(const Value& list) { return list.is_none() ? std::vector<Value>() : list.items(); }

/// The longest start that `changes` has counts.
std::string with_start_changed(const std::string& name, const Value& changes) {
  for (size_t end = name.size(); changes.is_dict() && end != 0; --end) {
    if (end != name.size() && name[end - 1] != '.') continue;
    if (const Value* start = changes.find(name.substr(0, end))) return start->as_text() + name.substr(end);
  }
  return name;
}

/// Changes the start of `name` as that of `from` changes into that of `to`.
std::string changed_alike(const std::string& name, std::string_view from, std::string_view to) {
  for (; !from.empty() && !to.empty() && from.back() == to.back(); to.remove_suffix(1)) from.remove_suffix(1);
  return name.starts_with(from) ? std::string(to) + name.substr(from.size()) : name;
}

Lengths lengths_of_piece(const Packing& packing, Lengths lengths, const Dims& numbers) {
  for (const Value& step : packing.rule.at("steps").items()) {
    const auto& [kind, settings] = step.entries().front();
    const size_t axis = settings.has("axis") ? settings.at("axis").as_integer() : 0;
    if (kind == "unstack") {
      lengths.erase(lengths.begin());
    } else if (kind == "permute") {
      const Lengths before = lengths;
      std::ranges::transform(settings.at("axes").as_dims(), lengths.begin(), [&](int64_t at) { return before.at(at); });
    } else if (kind == "reshape") {
      lengths.assign(settings.at("to").items().size(), std::nullopt);
    } else if (std::optional<int64_t>& length = lengths.at(axis); kind == "split") {
      // Only experts are cut evenly in every release.
      const bool is_even = length && &step != &packing.rule.at("steps").item(0);
      length = is_even ? std::optional(*length / std::ssize(packing.pieces)) : std::nullopt;
    } else {
      for (const Entry* other : std::span(packing.wholes).subspan(1)) {
        const std::optional<Lengths> more = Architecture::shape_of(*other, numbers);
        length = length && more && more->at(axis) ? std::optional(*length + *more->at(axis)) : std::nullopt;
      }
    }
  }
  return lengths;
}

}  // namespace

/// Adds one class: the model's own, or that of a tower, whose names then get `start`.
class Architecture::Builder {
 public:
  Builder(Architecture& architecture, const Value& table, const std::string& class_name, const Value& config,
          Patterns start)
      : all_(architecture),
        table_(table),
        own_(table.at("classes").at(class_name)),
        formulas_(std::make_shared<Formulas>(table, config)),
        start_(std::move(start)) {}

  void add_class(const Value& config) {
    all_.formulas_.push_back(formulas_);
    for (const auto& [at, tower] : Family::entries_of(own_.get("towers")))
      add_tower(at.as_text(), tower, config.get(tower.at("config")));
    for (const Value& index : own_.at("blocks").items()) add_block(table_.at("blocks").item(index.as_integer()));
    for (const Value& index : items_of(own_.get("packings")))
      add_packing(table_.at("packings").item(index.as_integer()));
    for (const Value& tie : items_of(own_.get("ties"))) add_tie(tie);
    for (const Value& glob : items_of(own_.get("ignored"))) all_.ignored_.push_back(glob.as_text());
    mark("optional", &Entry::is_optional, true);
    mark("not_saved", &Entry::is_saved, false);
    mark("float32", &Entry::stays_float32, true);
    mark("no_float16", &Entry::avoids_float16, true);
  }

 private:
  [[nodiscard]] std::string in_full(const Value& name) const {
    const std::string& text = name.as_text();
    if (!text.starts_with('~')) return text;
    return (own_.has("is_base") ? "" : own_.at("prefix").as_text()) + text.substr(1);
  }

  [[nodiscard]] Patterns patterns_for(const std::string& name) const {
    const std::string saved = with_start_changed(name, own_.get("saved"));
    return {start_[0] + name, start_[1] + saved, start_[2] + with_start_changed(name, own_.get("older")),
            start_[3] + (own_.has("older") ? with_start_changed(name, own_.get("older_saved")) : saved)};
  }

  [[nodiscard]] bool is_replaced(const std::string& name) const {
    return std::ranges::any_of(replaced_, [&](const std::string& start) { return name.starts_with(start); });
  }

  [[nodiscard]] Entry* find(const std::string& name) const {
    const auto found = std::ranges::find_if(
        all_.entries, [full = start_[0] + name](const Entry& one) { return !one.is_piece && one.patterns[0] == full; });
    return found == all_.entries.end() ? nullptr : &*found;
  }

  void add_tower(const std::string& at, const Value& tower, const Value& config) {
    const Value type = config.get("model_type");
    if (!type.is_text() || type == tower.at("type")) return;
    replaced_.push_back(at);
    replaced_keys_.push_back(tower.at("config").as_text());
    Patterns start = patterns_for(at);
    std::copy_n(start.begin(), 2, start.begin() + 2);
    const Value table = table_of(type);
    formulas_->set_tower(tower.at("config").as_text(), std::make_shared<Formulas>(table, config));
    if (const Value class_name = table.get("roles").get(tower.at("role")); class_name.is_text()) {
      Builder(all_, table, class_name.as_text(), config, start).add_class(config);
      return;
    }
    for (std::string& pattern : start) pattern += '*';
    all_.unknown_towers.emplace_back(type.as_text(), &all_.entries.emplace_back(Entry{start}));
  }

  void add_block(const Value& data) {
    Block block{items_of(data.get("counts")), data.has("if") ? data.at("if") : true};
    // Another tower may have keys that decide it too.
    const auto is_mentioned = [&](const std::string& key) {
      return contains(to_json(block.condition), '"' + key + '.');
    };
    if (std::ranges::any_of(replaced_keys_, is_mentioned)) block.condition = {};
    for (const auto& [short_name, shape] : data.at("shapes").entries()) {
      if (const std::string full = in_full(short_name); !is_replaced(full))
        block.entries.push_back(&all_.entries.emplace_back(Entry{patterns_for(full), formulas_.get(), shape}));
    }
    if (!block.entries.empty()) all_.blocks.push_back(std::move(block));
  }

  void add_packing(const Value& rule) {
    if (is_replaced(in_full(rule.at("match").item(0)))) return;
    Packing& packing = all_.packings.emplace_back(Packing{.rule = rule});
    for (const Value& whole : rule.at("match").items()) {
      Entry* entry = find(in_full(whole));
      entry->packing = &packing;
      packing.wholes.push_back(entry);
    }
    const Patterns& wholes = packing.wholes.front()->patterns;
    for (const Value& piece : rule.at("to").items()) {
      Entry& entry = all_.entries.emplace_back(Entry{.packing = &packing, .is_piece = true});
      for (size_t style = 0; style < wholes.size(); ++style)
        entry.patterns.at(style) = changed_alike(start_[1] + in_full(piece), wholes[style::saved], wholes.at(style));
      packing.pieces.push_back(&entry);
    }
  }

  void add_tie(const Value& tie) {
    const std::string& copy = tie.at("copy").as_text();
    if (is_replaced(copy)) return;
    all_.ties.push_back({find(copy), find(tie.at("of").as_text()), formulas_.get(), tie.at("if"), tie.get("cycle"),
                         tie.has("only_first")});
    if (all_.ties.back().original == nullptr || (tie.has("cycle") && tie.at("cycle").is_none()))
      find(copy)->is_optional = true;
  }

  void mark(const char* key, bool Entry::* flag, bool value) const {
    for (const Value& name : items_of(own_.get(key))) {
      if (Entry* entry = find(name.as_text())) entry->*flag = value;
    }
  }

  Architecture& all_;
  const Value& table_;
  const Value& own_;
  std::shared_ptr<Formulas> formulas_;
  Patterns start_;
  std::vector<std::string> replaced_;
  std::vector<std::string> replaced_keys_;
};

Architecture::Architecture(const Value& table, std::string class_name, const Value& config)
    : name(std::move(class_name)), ignored_{"*@(.inv_freq|position_ids|.masked_bias|.attn.bias|.attention.bias)"} {
  const Value& own = table.at("classes").at(name);
  if (own.has("prefix")) prefix = own.at("prefix").as_text();
  is_base = own.has("is_base");
  Builder(*this, table, name, config, {}).add_class(config);
  // Many releases lack these. No task's head reads them, or transformers computes them.
  for (Entry& entry : entries) {
    const std::string& pattern = entry.patterns[0];
    entry.is_optional = entry.is_optional || pattern.ends_with("masked_spec_embed") || pattern.ends_with(".inv_freq") ||
                        (contains(pattern, "pooler.dense.") && !contains(name, "For"));
  }

  // Releases have layers for predicting several tokens, after those that transformers builds.
  const Value text = config.get("text_config").is_dict() ? config.at("text_config") : config;
  const Value layers = text.get("num_hidden_layers");
  for (const char* key : {"num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers", "num_mtp_modules"}) {
    constexpr int64_t most = 16;
    const int64_t count = text.get(key).is_integer() && layers.is_integer() ? text.at(key).as_integer() : 0;
    for (int64_t more = 0; more < std::min(count, most); ++more)
      ignored_.push_back(fmt::format("?(*.)@(layers.{}.|mtp)*", checked_add(layers.as_integer(), more)));
  }
}

std::string Architecture::pattern_of(const Entry& entry, Style style) const {
  std::string pattern = entry.patterns.at(style % entry.patterns.size());
  if ((style & style::legacy) != 0) {
    for (const auto& [today, before] : {std::pair("LayerNorm.weight", "LayerNorm.gamma"),
                                        {"LayerNorm.bias", "LayerNorm.beta"},
                                        {"parametrizations.weight.original0", "weight_g"},
                                        {"parametrizations.weight.original1", "weight_v"}})
      pattern = replace_all(pattern, today, before);
  }
  if ((style & style::other_prefix) == 0) return pattern;
  return is_base ? prefix + pattern : pattern.substr(pattern.starts_with(prefix) ? prefix.size() : 0);
}

std::optional<Lengths> Architecture::shape_of(const Entry& entry, const Dims& numbers) {
  if (entry.is_piece) {
    std::optional<Lengths> whole = shape_of(*entry.packing->wholes.front(), numbers);
    return whole ? std::optional(lengths_of_piece(*entry.packing, std::move(*whole), numbers)) : std::nullopt;
  }
  if (entry.shape.is_none()) return std::nullopt;
  Lengths lengths;
  for (const Value& length : entry.shape.items()) lengths.push_back(entry.formulas->size(length, numbers));
  return lengths;
}

bool Architecture::ignores(const std::string& tensor_name) const {
  return std::ranges::any_of(ignored_, [&](const std::string& glob) { return matches_glob(glob, tensor_name); });
}

}  // namespace reshard::family
