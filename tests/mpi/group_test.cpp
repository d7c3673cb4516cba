#include <numeric>

#include "mpi/world.hpp"
#include "support/checks.hpp"

namespace reshard::test {
namespace {

/// Empty between some pairs of ranks.
std::string message(int from, int to) {
  return std::string(size_t{1000} * ((from + 2 * to) % 4), static_cast<char>('a' + from));
}

TEST(Group, sums_are_64_bits_wide) {
  std::array<int64_t, 2> numbers{int64_t{1} << 40, 1};
  world().sum(numbers);
  EXPECT_THAT(numbers, ElementsAre(int64_t{world().size()} << 40, world().size()));
}

TEST(Group, each_rank_gets_what_each_other_sent_it) {
  std::vector<std::string> sent;
  std::vector<std::string> expected;
  for (int other = 0; other < world().size(); ++other) {
    sent.push_back(message(world().rank(), other));
    expected.push_back(message(other, world().rank()));
  }
  EXPECT_EQ(world().all_to_all(sent), expected);
}

TEST(Group, a_failure_on_one_rank_reaches_all_whatever_they_are_waiting_for) {
  const std::vector<std::function<void()>> waits{[] {}, [] { world().barrier(); },
                                                 [] { std::ignore = gather(world(), 1); }};
  for (const auto& wait : waits) {
    const auto work = [&] {
      if (world().rank() == world().size() - 1) throw file_error("shard", "is bad");
      wait();
    };
    EXPECT_EQ(error_of([&] { together(world(), work); }), "shard: is bad");
  }
}

TEST(Group, of_several_failures_all_report_the_first) {
  EXPECT_EQ(error_of([] { together(world(), [] { throw input_error("rank {}", world().rank()); }); }), "rank 0");
}

}  // namespace
}  // namespace reshard::test
