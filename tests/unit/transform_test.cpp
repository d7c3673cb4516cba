#include <numeric>

#include "codec/json.hpp"
#include "support/checks.hpp"
#include "support/tensors.hpp"
#include "transform/naming.hpp"
#include "transform/rules/sizes.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::test {
namespace {

Rules one_rule(const std::string& match, const std::string& step, const std::string& to) {
  Rules rules(Value::dict());
  rules.add(parse_json(
      fmt::format(R"({{"version": 2, "rules": [{{"match": {}, "steps": [{}], "to": {}}}]}})", match, step, to)));
  return rules;
}

Numbers after_step(const Dims& shape, const std::string& step, const std::string& to = R"("b")") {
  SmallModel model;
  model.add("a", shape);
  translate(model.checkpoint, one_rule(R"("a")", step, to), Direction::forward, model.catalog);
  return model.numbers_of(model.checkpoint.main().tensors.back());
}

TEST(Steps, put_each_element_where_torch_would) {
  EXPECT_THAT(after_step({2, 3}, R"({"permute": {"axes": [1, 0]}})"), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(after_step({2, 1, 2}, R"({"permute": {"axes": [2, 0, 1]}})"), ElementsAre(1, 3, 2, 4));
  EXPECT_THAT(after_step({8}, R"({"rotary": {"heads": 2}})"), ElementsAre(1, 3, 2, 4, 5, 7, 6, 8));
  EXPECT_THAT(after_step({4, 2}, R"({"interleave": {}})"), ElementsAre(1, 2, 5, 6, 3, 4, 7, 8));
  EXPECT_THAT(after_step({2, 4}, R"({"interleave": {"axis": 1}})"), ElementsAre(1, 3, 2, 4, 5, 7, 6, 8));
  EXPECT_THAT(after_step({2, 1}, R"({"pad": {"axis": 1, "from": 1, "to": 2}})"), ElementsAre(1, 0, 2, 0));
  EXPECT_THAT(after_step({6}, R"({"split": {"parts": [2, 1], "groups": 2}})", R"(["b", "c"])"), ElementsAre(3, 6));
  EXPECT_THAT(after_step({2, 3}, R"({"unstack": {"axis": 1, "hole": "n"}})", R"("b.{n}")"), ElementsAre(3, 6));
  EXPECT_THAT(after_step({2, 3}, R"({"permute": {"axes": [1, 0]}}, {"reshape": {"from": [3, 2], "to": [2, -1]}})"),
              ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST(Steps, refuse_a_tensor_that_they_do_not_fit) {
  for (const char* step :
       {R"({"permute": {"axes": [0, 2, 1]}})", R"({"rotary": {"heads": 2}})", R"({"interleave": {}})",
        R"({"pad": {"from": 2, "to": 4}})", R"({"reshape": {"from": [2, 3], "to": [6]}})"})
    EXPECT_THROW(after_step({3, 2}, step), Error) << step;
  EXPECT_THROW(after_step({3, 2}, R"({"split": {}})", R"(["b", "c"])"), Error);
}

TEST(Steps, a_stack_with_a_gap_is_refused) {
  SmallModel model;
  for (const char* name : {"a.0", "a.2"}) model.add(name, {2});
  const Rules rules = one_rule(R"("a.{n}")", R"({"stack": {"hole": "n"}})", R"("b")");
  EXPECT_THROW(translate(model.checkpoint, rules, Direction::forward, model.catalog), Error);
}

Dims random_shape() {
  Dims shape(pick(1, 3));
  for (int64_t& length : shape) length = pick(1, 4);
  return shape;
}

size_t random_axis(size_t axes) { return pick(0, static_cast<int64_t>(axes) - 1); }

/// Forwards, no number may be lost or doubled. Backwards, the weights, the moments and the group must be as they were.
void require_inverse(SmallModel& model, const Rules& rules) {
  const auto weights = [&] {
    std::multiset<float> all;
    for (const Tensor& tensor : model.checkpoint.main().tensors) {
      for (const float number : model.numbers_of(tensor)) all.insert(number);
    }
    all.erase(0);
    return all;
  };
  model.add_optimizer();
  const auto before = std::tuple(model.all(), weights(), model.checkpoint.main().optimizer().groups[0].parameters);
  translate(model.checkpoint, rules, Direction::forward, model.catalog);
  require(model.all() != std::get<0>(before) && weights() == std::get<1>(before), "it moves all the numbers");
  translate(model.checkpoint, rules, Direction::backward, model.catalog);
  require(model.all() == std::get<0>(before), "the tensors come back");
  require(model.checkpoint.main().optimizer().groups[0].parameters == std::get<2>(before), "the group comes back");
}

void require_inverse_of(const Dims& shape, const std::string& step, const std::string& to = R"("b")") {
  SmallModel model;
  model.add("a", shape);
  require_inverse(model, one_rule(R"("a")", step, to));
}

TEST(Inverse, of_split_and_concatenate) {
  check_property([] {
    Dims shape = random_shape();
    const size_t axis = random_axis(shape.size());
    const int64_t groups = pick(1, 3);
    const Dims parts{pick(1, 3), pick(1, 3)};
    const std::string settings =
        fmt::format(R"({{"axis": {}, "parts": [{}, {}], "groups": {}}})", axis, parts[0], parts[1], groups);
    const int64_t unit = shape[axis] * groups;
    shape[axis] = unit * (parts[0] + parts[1]);
    require_inverse_of(shape, R"({"split": )" + settings + "}", R"(["b", "c"])");

    SmallModel model;
    for (const size_t part : {0, 1}) {
      shape[axis] = unit * parts[part];
      model.add(part == 0 ? "b" : "c", shape);
    }
    require_inverse(model, one_rule(R"(["b", "c"])", R"({"concatenate": )" + settings + "}", R"("a")"));
  });
}

TEST(Inverse, of_stack_and_unstack) {
  check_property([] {
    Dims shape = random_shape();
    const size_t axis = random_axis(shape.size() + 1);
    const int64_t count = pick(1, 12);
    const std::string settings = fmt::format(R"({{"axis": {}, "hole": "n"}})", axis);
    SmallModel model;
    for (int64_t number = 0; number < count; ++number) model.add(fmt::format("b.{}", number), shape);
    require_inverse(model, one_rule(R"("b.{n}")", R"({"stack": )" + settings + "}", R"("a")"));

    shape.insert(shape.begin() + static_cast<int64_t>(axis), count);
    require_inverse_of(shape, R"({"unstack": )" + settings + "}", R"("b.{n}")");
  });
}

TEST(Inverse, of_permute) {
  check_property([] {
    const Dims shape = random_shape();
    Dims order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int64_t turns = pick(0, 5); turns > 0; --turns) std::ranges::next_permutation(order);
    require_inverse_of(shape, fmt::format(R"({{"permute": {{"axes": {}}}}})", to_json(Value::list_of(order))));
  });
}

TEST(Inverse, of_reshape) {
  check_property([] {
    const Dims from = random_shape();
    const std::string sizes = to_json(Value::list_of(from));
    require_inverse_of(from, fmt::format(R"({{"reshape": {{"from": {}, "to": [{}, -1]}}}})", sizes, from.back()));
  });
}

TEST(Inverse, of_rotary) {
  check_property([] {
    const int64_t heads = pick(1, 4);
    require_inverse_of({2 * heads * pick(1, 4), pick(1, 3)}, fmt::format(R"({{"rotary": {{"heads": {}}}}})", heads));
  });
}

TEST(Inverse, of_interleave) {
  check_property([] {
    require_inverse_of({2 * pick(1, 3), 2 * pick(1, 3), pick(1, 3)},
                       fmt::format(R"({{"interleave": {{"axis": {}}}}})", pick(0, 1)));
  });
}

TEST(Inverse, of_pad) {
  check_property([] {
    const Dims shape = random_shape();
    const size_t axis = random_axis(shape.size());
    require_inverse_of(shape, fmt::format(R"({{"pad": {{"axis": {}, "from": {}, "to": {}}}}})", axis, shape[axis],
                                          shape[axis] + pick(0, 5)));
  });
}

TEST(Rules, a_hole_that_no_step_fills_is_refused) {
  EXPECT_THAT(error_of([] { (void)one_rule(R"("a")", "", R"("b.{n}")"); }), HasSubstr("unstack"));
}

TEST(Pattern, a_hole_takes_only_a_number) {
  const Pattern pattern("*.layers.{layer}.weight");
  EXPECT_FALSE(pattern.match("model.layers.norm.weight"));
  EXPECT_EQ(Pattern("h{layer}.*").fill(pattern.match("a.b.layers.12.weight").value_or(Captures())), "h12.a.b");
}

TEST(Sizes, the_first_that_the_config_knows_counts) {
  const Value config = Value::dict({{"width", 12}, {"heads", 4}, {"unset", Value()}});
  EXPECT_EQ(find_size("unset|width/heads*2|heads", config), 6);
  EXPECT_EQ(find_size("unset*heads", config), std::nullopt);
}

TEST(Naming, two_names_cannot_become_one) {
  SmallModel model;
  for (const char* name : {"a", "b"}) model.add(name, {1});
  EXPECT_THROW(change_names(model.checkpoint, [](const std::string&) { return "c"; }), Error);
}

}  // namespace
}  // namespace reshard::test
