#include "formats/megatron/towers.hpp"

#include "base/text.hpp"

namespace reshard::megatron {

bool is_frozen(std::string_view name, const Args& args) {
  if (!is_of_tower(name)) return args.is_set("freeze_language_model");
  return args.is_set(contains(name, "merger") ? "freeze_vision_projection" : "freeze_vision_model");
}

}  // namespace reshard::megatron
