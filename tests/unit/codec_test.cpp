#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "base/endian.hpp"
#include "codec/json.hpp"
#include "codec/manifest.hpp"
#include "codec/pickle.hpp"
#include "codec/safetensors.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

namespace reshard::test {
namespace {

TEST(Pickle, a_call_stays_an_inert_object) {
  const Value value = unpickle("cbuiltins\nprint\n(S'hello'\ntR.");
  EXPECT_EQ(value.name(), "print");
  EXPECT_EQ(value.as_object().arguments, Value::tuple({"hello"}));
}

TEST(Pickle, every_cut_is_noticed) {
  const std::string whole = pickle(Value::dict({{"lr", 0.1}, {"betas", Value::tuple({1, int64_t{1} << 40})}}));
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_THROW(std::ignore = unpickle(whole.substr(0, size)), Error);
}

TEST(Pickle, any_damage_gives_a_value_or_an_error) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler cycles;  // Some damage makes a container hold itself, and such a one is never freed.
#endif
  const Value shared = Value::list({"text", Value::bytes("\xff")});
  const std::string whole =
      pickle(Value::dict({{1, shared}, {"again", shared}, {"f", Value::call(Value::global("m", "f"), {2.5})}}));
  int refused = 0;
  for (size_t position = 0; position < whole.size(); ++position) {
    for (int byte = 0; byte < 256; byte += 3) {
      std::string damaged = whole;
      damaged[position] = static_cast<char>(byte);
      refused += error_of([&] { std::ignore = unpickle(damaged); }) != "no error" ? 1 : 0;
    }
  }
  EXPECT_GT(refused, std::ssize(whole));
}

TEST(Pickle, endless_nesting_does_not_overflow_the_stack) {
  EXPECT_THAT(error_of([] { std::ignore = pickle(unpickle("\x80\x02N" + std::string(200'000, '\x85') + ".")); }),
              HasSubstr("nested"));
}

TEST(Json, a_whole_number_with_a_point_is_shown_with_it) {
  EXPECT_EQ(describe(parse_json("[1, 1.0, 0.25]")), "[1, 1.0, 0.25]");
}

TEST(Json, a_repeated_key_is_refused) {
  EXPECT_THAT(error_of([] { std::ignore = parse_json(R"({"a": 1, "a": 2})"); }), HasSubstr("'a'"));
}

std::string safetensors_error(const std::string& header, size_t data_bytes) {
  std::string bytes;
  append<uint64_t>(bytes, header.size());
  TemporaryFolder folder;
  return error_of(
      [&] { std::ignore = read_safetensors(folder.window(bytes + header + std::string(data_bytes, 'x'))); });
}

TEST(Safetensors, the_tensors_must_tile_the_data_exactly) {
  const auto header = [](int begin, int end) {
    return fmt::format(R"({{"a": {{"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}},
                            "b": {{"dtype": "F32", "shape": [2], "data_offsets": [{}, {}]}}}})",
                       begin, end);
  };
  EXPECT_EQ(safetensors_error(header(8, 16), 16), "no error");
  EXPECT_THAT(safetensors_error(header(4, 12), 12), HasSubstr("'b'"));
  EXPECT_THAT(safetensors_error(header(12, 20), 20), HasSubstr("'b'"));
  EXPECT_THAT(safetensors_error(header(8, 12), 12), HasSubstr("'b'"));
  EXPECT_NE(safetensors_error(header(8, 16), 15), "no error");
  EXPECT_NE(safetensors_error(header(8, 16), 17), "no error");
}

TEST(Safetensors, an_unknown_dtype_is_named) {
  EXPECT_THAT(safetensors_error(R"({"a": {"dtype": "F7", "shape": [], "data_offsets": [0, 1]}})", 1), HasSubstr("F7"));
}

TEST(Manifest, a_later_version_asks_for_an_upgrade) {
  EXPECT_THAT(error_of([] { std::ignore = parse_manifest(R"({"version": 2})"); }), HasSubstr("upgrade reshard"));
}

TEST(Manifest, cannot_list_a_file_outside_its_folder) {
  const std::string text = to_json(to_value(Manifest{.files = {{"../other/model.pt", 1, 2}}}));
  EXPECT_THAT(error_of([&] { std::ignore = parse_manifest(text); }), HasSubstr("not inside its folder"));
}

}  // namespace
}  // namespace reshard::test
