#include "codec/json.hpp"
#include "family/built_in.hpp"
#include "family/check.hpp"
#include "family/config.hpp"
#include "family/dialects.hpp"
#include "family/transformers/forms.hpp"
#include "support/checks.hpp"
#include "support/tensors.hpp"

namespace reshard::test {
namespace {

using family::Dialect;
using family::Family;

Value small_config(std::string_view type) {
  Value config = parse_json(R"({
    "tie_word_embeddings": false,
    "vocab_size": 6, "hidden_size": 8, "intermediate_size": 3, "num_hidden_layers": 2, "max_position_embeddings": 8,
    "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4,
    "q_lora_rank": 3, "kv_lora_rank": 2, "qk_nope_head_dim": 2, "qk_rope_head_dim": 2, "v_head_dim": 2, "n_group": 1,
    "topk_group": 1, "first_k_dense_replace": 1, "n_routed_experts": 11, "num_experts": 11, "intermediate_size_mlp": 7,
    "num_local_experts": 11, "num_experts_per_tok": 2, "moe_intermediate_size": 2, "shared_expert_intermediate_size": 5,
    "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "linear_key_head_dim": 2, "linear_value_head_dim": 3, "layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"],
    "mamba_num_heads": 4, "mamba_head_dim": 2, "n_groups": 2, "ssm_state_size": 3, "moe_shared_expert_intermediate_size": 5,
    "vision_config": {"depth": 2, "hidden_size": 4, "intermediate_size": 3, "num_heads": 2, "out_hidden_size": 8,
                      "patch_size": 1, "num_position_embeddings": 4, "deepstack_visual_indexes": [0]}})");
  if (!type.starts_with("qwen3_")) config = config.without({"layer_types"});
  if (type != "nemotron_h") config = config.without({"layers_block_type"});
  config.set("model_type", std::string(type));
  if (!Family::of(config).in(Dialect::megatron).has("outer_config")) {
    config = config.without({"vision_config"});
  } else {
    config.set("text_config", config.without({"vision_config", "model_type"}));
  }
  // Latent attention has no groups of heads, and neither has a norm over all heads in Megatron.
  if (type == "olmoe" || Family::of(config).completed(config).has("is_latent")) config.set("num_key_value_heads", 2);
  return config;
}

/// As transformers has it in memory.
SmallModel model_of_type(std::string_view type) {
  const Value config = small_config(type);
  SmallModel model;
  const auto architecture = std::make_shared<const family::Architecture>(
      family::table_of(type), Family::of(config).data.at("class").as_text(), config);
  for (const family::Place& place : family::Fit(architecture, config, {}).missing) {
    Dims shape;
    for (const std::optional<int64_t>& length :
         family::Architecture::shape_of(*place.entry, place.numbers).value_or(family::Lengths()))
      shape.push_back(length.value_or(0));
    model.add(family::Form().name_of(*architecture, place), shape);
  }
  model.add_optimizer();
  family::set_config(model.checkpoint, config, model.catalog);
  return model;
}

void take_saved_form(SmallModel& model, std::string_view type) {
  if (const auto fit = family::Fit::of(small_config(type), model.checkpoint.main().tensors))
    change_form(model.checkpoint, *fit->architecture, fit->reading, saved_form(*fit->architecture), model.catalog);
}

std::vector<std::string> faults_of(std::string_view type, const std::vector<Tensor>& tensors) {
  Notes notes;
  return misfit_of(small_config(type), tensors, family::known_fit(small_config(type), tensors), {}, notes).faults;
}

TEST(Family, every_class_of_the_table_can_be_read_and_evaluated) {
  size_t classes = 0;
  for (const family::BuiltIn& file : family::built_in_architectures()) {
    const Value table = family::table_of(file.name);
    for (const auto& [name, entry] : Family::entries_of(table.get("classes"))) {
      const auto architecture = std::make_shared<const family::Architecture>(table, name.as_text(), Value::dict());
      EXPECT_FALSE(architecture->entries.empty()) << name.as_text();
      for (const family::Entry& one : architecture->entries) std::ignore = family::Architecture::shape_of(one, Dims(8));
      ++classes;
    }
  }
  EXPECT_GT(classes, 1500);
}

TEST(Family, every_file_has_only_known_keys_and_rules_that_parse) {
  const auto expect_known = [](const Value& dict, const std::set<std::string>& known) {
    for (const auto& [key, value] : Family::entries_of(dict)) EXPECT_THAT(known, testing::Contains(key.as_text()));
  };
  for (const family::BuiltIn& file : family::built_in_families()) {
    SCOPED_TRACE(file.name);
    const Value own = parse_json(file.json);
    expect_known(own, {"extends", "with", "class", "prefix", "embedding", "head", "defaults", "fixed", "sizes",
                       "ignored", "ties", "usual_names", "unfusing", "changed_since_the_table", "not_saved",
                       "shared_copies", "table", "dialects"});
    expect_known(own.get("dialects"), {"megatron", "torchtitan", "meta", "olmo", "olmo-core", "smp", "maxtext"});
    for (const auto& [name, dialect] : Family::entries_of(own.get("dialects"))) {
      expect_known(dialect, {"rules",
                             "further_layers",
                             "has_router_bias",
                             "group_score_counts",
                             "understood",
                             "when",
                             "needs",
                             "config_needs",
                             "must_agree",
                             "may_matter",
                             "harmless",
                             "config",
                             "settings",
                             "defaults",
                             "has_no_place_for",
                             "spellings",
                             "more_rules",
                             "copies",
                             "by_kind_of_layer",
                             "outer_config",
                             "only_by_config",
                             "has_two_rotary_orders"});
    }
  }
  for (const Dialect dialect : {Dialect::megatron, Dialect::torchtitan, Dialect::meta, Dialect::olmo,
                                Dialect::olmo_core, Dialect::smp, Dialect::maxtext}) {
    for (const Family& family : Family::all_with(dialect))
      EXPECT_FALSE(family.rules(dialect, small_config(family.name)).all().empty()) << family.name;
  }
}

TEST(Family, each_goes_to_its_dialects_and_back_bit_for_bit) {
  for (const Dialect dialect : {Dialect::megatron, Dialect::torchtitan, Dialect::olmo_core}) {
    for (const Family& family : Family::all_with(dialect)) {
      SCOPED_TRACE(fmt::format("{} in {}", family.name, name_of(dialect)));
      SmallModel model = model_of_type(family.name);
      take_saved_form(model, family.name);
      const auto before = model.all();
      family::to_dialect(model.checkpoint, dialect, model.catalog);
      EXPECT_EQ(family::dialect_of(model.checkpoint, small_config(family.name)), dialect);
      family::read_as(model.checkpoint, dialect, small_config(family.name), model.catalog);
      EXPECT_EQ(model.all(), before);
    }
  }
}

TEST(Family, mixtrals_fused_experts_have_the_gate_above_the_up_projection) {
  SmallModel model = model_of_type("mixtral");
  const auto stacked = model.all();
  take_saved_form(model, "mixtral");
  const auto separate = model.all();
  for (const char* slot : {"", ".exp_avg"}) {
    Numbers expected;
    for (int expert = 0; expert < 11; ++expert) {
      for (const char* matrix : {"w1", "w3"}) {
        const std::string key =
            fmt::format("model.layers.1.block_sparse_moe.experts.{}.{}.weight{}", expert, matrix, slot);
        std::ranges::copy(separate.at(key).second, std::back_inserter(expected));
      }
    }
    EXPECT_EQ(stacked.at(fmt::format("model.layers.1.mlp.experts.gate_up_proj{}", slot)),
              std::pair(Dims{11, 6, 8}, expected));
  }
}

TEST(Family, the_check_names_what_is_missing_and_what_is_unknown) {
  SmallModel model = model_of_type("qwen3");
  std::vector<Tensor>& tensors = model.checkpoint.main().tensors;
  EXPECT_THAT(faults_of("qwen3", tensors), testing::IsEmpty());
  EXPECT_THAT(faults_of("llama", tensors), ElementsAre(AllOf(HasSubstr("no place"), HasSubstr("k_norm"))));
  tensors.erase(tensors.begin());
  EXPECT_THAT(faults_of("qwen3", tensors), ElementsAre(HasSubstr("embed_tokens")));
}

TEST(Family, a_file_without_a_class_is_no_model_type) { EXPECT_EQ(Family::of(small_config("decoder")).name, "any"); }

TEST(Family, the_settings_choose_the_one_that_asks_the_most) {
  const auto chosen = [](const char* settings) {
    return Family::for_settings(Dialect::megatron, parse_json(settings), {}).name;
  };
  EXPECT_EQ(chosen("{}"), "llama");
  EXPECT_EQ(chosen(R"({"add_qkv_bias": true})"), "qwen2");
  EXPECT_EQ(chosen(R"({"num_experts": 8})"), "mixtral");
  EXPECT_EQ(chosen(R"({"num_experts": 8, "qk_layernorm": true, "has_delta_net": true,
                       "moe_shared_expert_intermediate_size": 4})"),
            "qwen3_next");
  EXPECT_EQ(chosen(R"({"num_experts": 8, "qk_layernorm": true})"), "qwen3_moe");
}

}  // namespace
}  // namespace reshard::test
