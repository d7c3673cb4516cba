#include "storage/lease.hpp"

#include "support/checks.hpp"
#include "support/files.hpp"

namespace reshard::test {
namespace {

constexpr Seconds short_term{0.1};

TEST(Lease, has_one_holder_at_a_time) {
  const TemporaryFolder folder;
  auto first = try_lease(local_storage(), folder.path());
  ASSERT_NE(first, nullptr);
  EXPECT_EQ(try_lease(local_storage(), folder.path()), nullptr);
  EXPECT_TRUE(first->is_held());
  first.reset();
  EXPECT_NE(try_lease(local_storage(), folder.path()), nullptr);
}

TEST(Lease, of_another_host_is_taken_over_once_it_has_not_changed_for_a_term) {
  const TemporaryFolder folder;
  write_file(folder / "lease-another-1-a", "silent");
  EXPECT_NE(try_lease(local_storage(), folder.path(), short_term), nullptr);
  EXPECT_TRUE(contents_of(folder.path()).empty());
}

TEST(Lease, knows_that_it_has_been_taken_over) {
  const TemporaryFolder folder;
  const auto lease = try_lease(local_storage(), folder.path());
  local_storage().remove(folder / contents_of(folder.path()).begin()->first);
  EXPECT_FALSE(lease->is_held());
}

}  // namespace
}  // namespace reshard::test
