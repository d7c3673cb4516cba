#include "pytorch/names.hpp"

#include <algorithm>
#include <initializer_list>

#include "base/text.hpp"

namespace reshard {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string_view last_component(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string without_wrappers(std::string_view name) {
  if (!name.starts_with('_') && !contains(name, "._")) return std::string(name);
  std::vector<std::string> components = split(name, '.');
  std::erase_if(components, [](const std::string& component) {
    return is_one_of(component, {"_fsdp_wrapped_module", "_fpw_module", "_orig_mod", "_checkpoint_wrapped_module"});
  });
  return join(components, ".");
}

std::string dotted(std::string_view a, std::string_view b) {
  return std::string(a) + (a.empty() || b.empty() ? "" : ".") + std::string(b);
}

bool is_known_buffer(std::string_view name) {
  return is_one_of(last_component(name), {"running_mean", "running_var", "num_batches_tracked"});
}

bool is_likely_buffer(std::string_view name) {
  return is_known_buffer(name) ||
         is_one_of(last_component(name), {"inv_freq", "freqs_cis", "cos_cached", "sin_cached", "masked_bias", "mask"});
}

bool is_progress_counter(std::string_view key) {
  return is_one_of(
      key, {"step", "global_step", "global_steps", "iteration", "iter_num", "epoch", "global_train_tokens_seen"});
}

bool is_named_like_parameter(std::string_view name) {
  return contains(last_component(name), "weight") || last_component(name) == "bias";
}

bool belongs_to_process(const std::string& key) {
  return matches_glob("*@(rng|RNG|random|loader|sampler|dataset)*", key);
}

}  // namespace reshard
