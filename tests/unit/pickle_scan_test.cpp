#include "codec/pickle_scan.hpp"

#include "codec/torch_writer.hpp"
#include "support/checks.hpp"

namespace reshard::test {
namespace {

Value holder(const char* type, const Value& items) {
  return instance_of(Value::global("m", type), Value::dict({{"items", items}, {"size", 3}}));
}

Value read_without_items(const Value& tree, BatchMeter& meter) {
  const std::array<UnwantedLists::Place, 1> places{{{"Wide", "items"}}};
  const UnwantedLists unwanted{places, meter};
  return unpickle(pickle(tree), {.unwanted = &unwanted});
}

TEST(UnwantedLists, are_skipped_while_strings_first_met_in_them_still_resolve) {
  const Value items = Value::list({Value::call(Value::global("m", "f"), {"inner"}), Value::list({1, 2})});
  const Value after = Value::tuple({"inner", Value::global("m", "f"), holder("Narrow", Value::list({7, 8}))});
  BatchMeter meter;
  for (int file = 0; file < 2; ++file) {
    EXPECT_EQ(read_without_items(Value::tuple({holder("Wide", items), after, after}), meter),
              Value::tuple({holder("Wide", Value::list()), after, after}));
  }
}

TEST(UnwantedLists, of_another_length_are_not_taken_for_one_seen_before) {
  BatchMeter meter;
  for (const Value& items : {Value::list({1, 2, 3}), Value::list({1, 2}), Value::list({1, 2, 3, "a"})}) {
    EXPECT_EQ(read_without_items(Value::tuple({holder("Wide", items), "end"}), meter).item(1), "end");
  }
}

TEST(UnwantedLists, cannot_be_skipped_if_an_item_is_used_elsewhere) {
  const Value item = Value::list({1});
  BatchMeter meter;
  EXPECT_THROW(read_without_items(Value::tuple({holder("Wide", Value::list({item, 2})), item}), meter), SkippedTooMuch);
}

}  // namespace
}  // namespace reshard::test
