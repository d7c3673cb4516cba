#include "model/tensor.hpp"

#include "support/checks.hpp"

namespace reshard::test {
namespace {

Tensor matrix_of(const std::vector<Box>& boxes) {
  Tensor tensor{.name = "weight", .dtype = DType::float32, .shape = {4, 4}};
  for (const Box& box : boxes) tensor.add(View::dense(0, 0, DType::float32, box.shape), box.origin);
  return tensor;
}

TEST(Tensor, a_gap_is_refused_by_name) {
  EXPECT_THAT(error_of([] { matrix_of({{{0, 0}, {1, 4}}, {{2, 0}, {2, 4}}}).finish(); }), HasSubstr("weight"));
}

TEST(Tensor, an_overlap_cannot_make_up_for_a_gap) {
  EXPECT_THAT(error_of([] { matrix_of({{{0, 0}, {4, 2}}, {{0, 1}, {4, 2}}}).finish(); }), HasSubstr("weight"));
}

TEST(Tensor, a_piece_that_sticks_out_is_refused) { EXPECT_THROW(matrix_of({{{3, 0}, {2, 4}}}), Error); }

TEST(Tensor, a_repeated_box_becomes_a_replica) {
  Tensor tensor = matrix_of({{{0, 0}, {2, 4}}, {{2, 0}, {2, 4}}, {{0, 0}, {2, 4}}});
  tensor.set_replicas_aside();
  tensor.finish();
  EXPECT_EQ(tensor.pieces.size(), 2U);
  EXPECT_EQ(tensor.replicas.size(), 1U);
}

}  // namespace
}  // namespace reshard::test
