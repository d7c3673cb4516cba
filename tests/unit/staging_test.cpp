#include "run/staging.hpp"

#include "support/checks.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"

namespace reshard::test {
namespace {

void fill(const std::string& folder, const Contents& contents) {
  for (const auto& [name, bytes] : contents) write_file(folder + "/" + name, bytes);
}

/// Replaces `old_files` with `new_files` on storage that is dead from its call number `last_call` on.
/// Returns whether it got to the end.
bool publish_until(int last_call, const std::string& destination, const Contents& new_files,
                   const std::vector<std::string>& old_files) {
  int calls = 0;
  Faults faults([&](std::string_view /*call*/, const std::string& path) {
    if (calls++ >= last_call) throw Error(ErrorKind::system, path, "the machine has stopped");
  });
  const auto storage = make_routed_storage(nullptr, &faults);
  std::ignore = error_of([&] {
    const auto staging = stage_on_disk(*storage, destination, Durability::synced);
    fill(staging->folder(), new_files);
    staging->publish({.markers = {"marker"}, .replaced = old_files});
  });
  return calls <= last_call;
}

TEST(Staging, a_new_destination_is_whole_or_absent_after_a_crash_at_any_point) {
  const Contents files{{"marker", "new"}, {"sub/data", "new"}};
  for (int last_call = 0;; ++last_call) {
    const TemporaryFolder folder;
    const bool finished = publish_until(last_call, folder / "out", files, {});
    if (finished || local_storage().look_up(folder / "out")) {
      ASSERT_EQ(contents_of(folder / "out"), files);
    }
    if (finished) break;
  }
}

TEST(Staging, a_replaced_checkpoint_is_the_old_or_the_new_after_a_crash_at_any_point) {
  const Contents before{{"marker", "old"}, {"data", "old"}, {"sub/stale", "old"}, {"train.log", "log"}};
  const Contents files{{"marker", "new"}, {"data", "new"}, {"sub/fresh", "new"}};
  Contents after = files;
  after["train.log"] = "log";
  for (int last_call = 0;; ++last_call) {
    const TemporaryFolder folder;
    fill(folder / "out", before);
    const bool finished = publish_until(last_call, folder / "out", files, {"marker", "data", "sub/stale"});

    Contents visible = contents_of(folder / "out");
    std::erase_if(visible, [](const auto& file) { return file.first.starts_with('.'); });
    if (visible.contains("marker")) {
      ASSERT_THAT(visible, testing::AnyOf(before, after)) << last_call;
    }
    stage_on_disk(local_storage(), folder / "out", Durability::synced)->discard();  // The next run.
    ASSERT_THAT(contents_of(folder / "out"), testing::AnyOf(finished ? after : before, after)) << last_call;
    if (finished) break;
  }
}

TEST(Staging, two_runs_cannot_write_one_destination) {
  const TemporaryFolder folder;
  const auto first = stage_on_disk(local_storage(), folder / "out", Durability::unsynced);
  write_file(first->folder() + "/data", "first");
  EXPECT_THROW(std::ignore = stage_on_disk(local_storage(), folder / "out", Durability::unsynced), Error);
  EXPECT_EQ(read_file(first->folder() + "/data"), "first");
}

}  // namespace
}  // namespace reshard::test
