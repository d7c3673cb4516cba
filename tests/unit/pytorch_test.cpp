#include "pytorch/further_parts.hpp"
#include "pytorch/names.hpp"
#include "pytorch/optimizer_ids.hpp"
#include "support/checks.hpp"
#include "support/tensors.hpp"
#include "transform/naming.hpp"

namespace reshard::test {
namespace {

/// The candidates and the ids fit if they have the same width.
IdProblem ids_of_widths(const std::vector<int>& candidates, const std::vector<int>& ids) {
  IdProblem problem{.groups = {{ids.size()}},
                    .has_state = std::vector<bool>(ids.size(), true),
                    .fits = [=](size_t id, size_t candidate) { return ids[id] == candidates[candidate]; }};
  for (size_t i = 0; i < candidates.size(); ++i) problem.candidates.push_back({fmt::format("w{}", i)});
  return problem;
}

TEST(OptimizerIds, skip_a_frozen_weight_that_fits_no_id) {
  Notes notes;
  EXPECT_EQ(settle_ids(ids_of_widths({3, 4, 5}, {3, 5}), notes), (std::vector<size_t>{0, 2}));
  EXPECT_TRUE(notes.all().empty());
}

TEST(OptimizerIds, stay_open_if_two_ways_fit) {
  Notes notes;
  EXPECT_EQ(settle_ids(ids_of_widths({3, 3, 5}, {3, 5}), notes), std::nullopt);
}

TEST(OptimizerIds, given_names_must_fit_the_state) {
  const IdProblem problem = ids_of_widths({3, 3, 5}, {3, 5});
  EXPECT_THAT(apply_given_names(problem, {"w1", "w2"}), ElementsAre(1, 2));
  EXPECT_THROW((void)apply_given_names(problem, {"w0", "w1"}), Error);
}

TEST(Names, wrappers_go_wherever_they_stand) {
  EXPECT_EQ(without_wrappers("_orig_mod.layers.0._checkpoint_wrapped_module.weight"), "layers.0.weight");
}

SmallModel with_average_and_metrics() {
  SmallModel model;
  model.add("layer.weight", {2});
  model.checkpoint.attached = {model.counting("", {2}), model.counting("", {1})};
  model.checkpoint.state = Value::dict({{"ema", Value::dict({{"_orig_mod.layer.weight", Value::tensor(0)}})},
                                        {"metrics", Value::dict({{"loss", Value::tensor(1)}})}});
  take_further_parts(model.checkpoint, model.catalog);
  return model;
}

TEST(FurtherParts, an_average_is_one_and_metrics_are_not) {
  const SmallModel model = with_average_and_metrics();
  ASSERT_EQ(model.checkpoint.parts.size(), 2U);
  EXPECT_THAT(all_names(model.checkpoint.parts.back()), ElementsAre("layer.weight"));
}

TEST(FurtherParts, go_back_into_the_state_only_if_they_have_changed) {
  SmallModel model = with_average_and_metrics();
  Checkpoint& checkpoint = model.checkpoint;
  EXPECT_THAT(fold_into_state(checkpoint, model.catalog), testing::IsEmpty());
  change_names(checkpoint, [](const std::string&) { return "head.weight"; });
  EXPECT_THAT(fold_into_state(checkpoint, model.catalog), ElementsAre("ema"));
  EXPECT_THAT(model.numbers_of(checkpoint.attached.at(checkpoint.state.at("ema").at("head.weight").as_tensor())),
              ElementsAre(3, 4));
  EXPECT_EQ(checkpoint.attached.size(), 2U);
}

}  // namespace
}  // namespace reshard::test
