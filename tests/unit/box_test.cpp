#include "model/box.hpp"

#include "support/checks.hpp"

namespace reshard::test {
namespace {

Box any_box(size_t ndim) {
  Box box;
  for (size_t axis = 0; axis < ndim; ++axis) {
    box.origin.push_back(pick(0, 3));
    box.shape.push_back(pick(0, 4));
  }
  return box;
}

/// In row-major order.
std::vector<Dims> points_of(const Box& box) {
  std::vector<Dims> points;
  for (int64_t number = 0; number < box.count(); ++number) {
    Dims point = box.origin;
    int64_t rest = number;
    for (size_t axis = box.ndim(); axis-- > 0; rest /= box.shape[axis]) point[axis] += rest % box.shape[axis];
    points.push_back(point);
  }
  return points;
}

TEST(Box, a_flat_range_is_few_boxes_that_hold_its_elements_in_order) {
  check_property([] {
    const Box box = any_box(pick(0, 4));
    const int64_t begin = pick(0, box.count());
    const int64_t end = pick(begin, box.count());
    const std::vector<Box> parts = boxes_of_flat_range(box, {begin, end});
    std::vector<Dims> found;
    for (const Box& part : parts) std::ranges::copy(points_of(part), std::back_inserter(found));
    const std::vector<Dims> all = points_of(box);
    require(found == std::vector(all.begin() + begin, all.begin() + end), "the elements of the range");
    require(parts.size() + 1 <= std::max<size_t>(2 * box.ndim(), 2), "at most 2 ndim - 1 boxes");
  });
}

TEST(Box, an_intersection_holds_exactly_the_common_elements) {
  check_property([] {
    const Box a = any_box(pick(0, 3));
    const Box b = any_box(a.ndim());
    std::vector<Dims> common;
    std::ranges::set_intersection(points_of(a), points_of(b), std::back_inserter(common));
    require(points_of(intersect(a, b)) == common, "the common elements");
  });
}

TEST(Box, the_last_chunks_are_short_or_empty_as_in_torch) {
  EXPECT_EQ(chunk_of(5, 4, 1), (Range{2, 4}));
  EXPECT_EQ(chunk_of(5, 4, 2), (Range{4, 5}));
  EXPECT_TRUE(chunk_of(5, 4, 3).empty());
}

TEST(Box, impossible_shapes_are_refused) {
  EXPECT_THROW(std::ignore = count_of({2, -1}), Error);
  EXPECT_THAT(error_of([] { std::ignore = count_of({int64_t{1} << 40, int64_t{1} << 40}); }), HasSubstr("64 bits"));
}

}  // namespace
}  // namespace reshard::test
