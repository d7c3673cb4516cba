#include <array>
#include <atomic>

#include <fnmatch.h>

#include "base/arithmetic.hpp"
#include "base/checksums.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "storage/path.hpp"
#include "support/checks.hpp"

namespace reshard::test {
namespace {

TEST(Crc, has_the_standard_check_value) { EXPECT_EQ(crc32_of("123456789"), 0xcbf43926U); }

TEST(Crc, of_a_whole_is_the_xor_of_the_shares_of_its_parts) {
  check_property([] {
    std::string bytes(pick(0, 200), '\0');
    for (char& byte : bytes) byte = static_cast<char>(pick(0, 255));
    uint32_t joined = 0;
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::string_view part = rest.substr(0, pick(1, std::ssize(rest)));
      rest.remove_prefix(part.size());
      joined ^= crc32_share(crc32_of(part), std::ssize(rest));
    }
    require(joined == crc32_of(bytes), "the CRC of the whole");
  });
}

/// No star stands before a group, since the C library then overlooks that the group may be empty.
TEST(Glob, matches_what_the_c_library_matches) {
  constexpr std::array parts{"a",       "b",     "ab",      ".",      "*a",        "*.",   "?",  "[ab]",
                             "@(a|bb)", "?(a.)", "?(a|*b)", "+(a|b)", "@(a|?(b))", "!(a)", "\\*"};
  check_property([&] {
    std::string pattern;
    for (int64_t left = pick(1, 4); left > 0; --left) pattern += parts.at(pick(0, std::ssize(parts) - 1));
    for (int turn = 0; turn < 40; ++turn) {
      std::string text(pick(0, 5), 'a');
      for (char& letter : text) letter = std::string_view("aabb.*").at(pick(0, 5));
      EXPECT_EQ(matches_glob(pattern, text), ::fnmatch(pattern.c_str(), text.c_str(), FNM_EXTMATCH) == 0)
          << pattern << " against " << text;
    }
  });
}

TEST(Text, sizes_are_read_as_people_write_them) {
  EXPECT_EQ(parse_size("64M"), 64 * mib);
  EXPECT_EQ(parse_size("1.5GiB"), 1536 * mib);
  EXPECT_EQ(parse_size("5GB"), 5'000'000'000);
  for (const char* bad : {"", "M", "-1G", "1X", "1e400", "99999999999T", "nan"}) EXPECT_FALSE(parse_size(bad)) << bad;
}

TEST(Text, cannot_drive_a_terminal) {
  EXPECT_EQ(printable("poids-é"), "poids-é");
  EXPECT_EQ(printable("a\x1b[2J\r\n\xff").find_first_of("\x1b\r\n\xff"), std::string::npos);
}

TEST(Text, numbers_in_names_sort_by_value) {
  EXPECT_TRUE(natural_less("rank2", "rank10"));
  EXPECT_FALSE(natural_less("rank10", "rank2"));
}

TEST(Path, a_name_from_a_checkpoint_cannot_leave_its_folder) {
  EXPECT_TRUE(stays_inside("a/b..c"));
  for (const char* bad : {"", "/etc/x", "../x", "a/../../x", "a//b", "."}) EXPECT_FALSE(stays_inside(bad)) << bad;
}

TEST(ParallelLoop, runs_each_index_once) {
  std::vector<std::atomic<int>> runs(1001);
  parallel_for(runs.size(), 4, [&](size_t index, int /*thread*/) { ++runs[index]; });
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), 1001);
}

TEST(ParallelLoop, passes_an_error_on) {
  const auto body = [](size_t index, int /*thread*/) {
    if (index == 70) throw input_error("bad index");
  };
  EXPECT_EQ(error_of([&] { parallel_for(100, 3, body); }), "bad index");
}

}  // namespace
}  // namespace reshard::test
