#include <condition_variable>
#include <filesystem>
#include <thread>

#include "comm/group.hpp"
#include "formats/format.hpp"
#include "pipeline/workspace.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"
#include "trainer/names.hpp"

namespace reshard::test {
namespace {

/// It asks every format, so that any that throws fails the test.
std::string_view first_to_detect(const std::string& folder) {
  const auto alone = make_lone_group();
  Workspace workspace(*alone, {.threads = 1});
  Source source(workspace.inputs, {folder});
  std::string_view first;
  for (const Format* format : all_formats()) {
    if (format->detect(source, {}) && first.empty()) first = format->name;
  }
  return first;
}

TEST(Formats, each_row_is_whole_and_has_a_name_of_its_own) {
  for (const Format* format : all_formats()) {
    EXPECT_EQ(find_format(format->name), format);
    EXPECT_TRUE(format->detect != nullptr && format->read != nullptr && !format->summary.empty()) << format->name;
    EXPECT_TRUE(format->is_written() || format_named(format->nearest).is_written()) << format->name;
  }
}

TEST(Formats, none_takes_a_folder_of_other_files) {
  const TemporaryFolder folder;
  write_file(folder / "notes.txt", "These are no weights.");
  EXPECT_EQ(first_to_detect(folder.path()), "");
}

TEST(Formats, detect_does_not_throw_whichever_file_is_damaged) {
  size_t tried = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(RESHARD_TEST_DATA)) {
    if (!entry.is_directory()) continue;
    const Contents files = contents_of(entry.path().string());
    const TemporaryFolder folder;
    for (const auto& [name, bytes] : files) write_file(folder / name, bytes);
    for (const auto& [name, bytes] : files) {
      if (name.find('/') != std::string::npos) continue;
      for (const std::string& damaged :
           {std::string(), bytes.substr(0, bytes.size() / 2), std::string(bytes.size(), '{')}) {
        write_file(folder / name, damaged);
        EXPECT_NO_THROW(first_to_detect(folder.path())) << entry.path() << ' ' << name;
        ++tried;
      }
      write_file(folder / name, bytes);
    }
  }
  EXPECT_GT(tried, 100U);
}

TEST(Source, the_ranges_of_one_file_are_shared_among_all_threads) {
  constexpr int threads = 4;
  const TemporaryFolder folder;
  write_file(folder / "chunks", std::string(1000, 'x'));
  const auto alone = make_lone_group();
  Workspace workspace(*alone, {.threads = threads});
  Source source(workspace.inputs, {folder.path()});
  std::vector<SourceRange> ranges;
  for (int64_t at = 0; at < 1000; ++at) ranges.push_back({source.find("chunks"), {at, at + 1}});
  std::mutex mutex;
  std::condition_variable arrival;
  std::set<std::thread::id> arrived;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  source.scan_ranges(ranges, [&](size_t i, const Window&) {
    std::unique_lock lock(mutex);
    arrived.insert(std::this_thread::get_id());
    arrival.notify_all();
    arrival.wait_until(lock, deadline, [&] { return arrived.size() == threads; });
    return i;
  });
  EXPECT_EQ(arrived.size(), threads);
}

TEST(Trainers, a_count_of_steps_wins_over_the_epoch) {
  EXPECT_EQ(step_in_name("epoch=2-step=1000.ckpt"), 1000);
  EXPECT_EQ(step_in_name("ep2-ba30-rank0.pt"), 30);
  EXPECT_EQ(step_in_name("best"), std::nullopt);
}

}  // namespace
}  // namespace reshard::test
