/// The library as a caller sees it: through the public headers and the shared object alone.
#include <atomic>
#include <filesystem>
#include <numeric>

#include <gmock/gmock.h>
#include <unistd.h>

#include "reshard/mpi.hpp"

namespace reshard {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Property;
using testing::Throws;

auto fails_with(ErrorKind kind, const std::string& text) {
  return Throws<Error>(testing::AllOf(Property(&Error::kind, kind), Property(&Error::problem, HasSubstr(text))));
}

class Api : public testing::Test {
 protected:
  Api() {
    std::iota(values.begin(), values.end(), 0.F);
    const auto bytes = std::as_bytes(std::span(values));
    contents.tensors = {{{"embed.weight", "", "float32", {6, 4}}, bytes},
                        {{"head.weight", "", "float32", {6, 4}, "embed.weight"}, {}},
                        {{"embed.weight", "step", "float32", {}}, bytes.subspan(28, 4)},
                        {{"embed.weight", "exp_avg", "float32", {6, 4}}, bytes},
                        {{"embed.weight", "exp_avg_sq", "float32", {6, 4}}, bytes}};
    contents.param_groups = R"([{"lr": 0.5, "betas": [0.9, 0.99], "params": ["embed.weight"]}])";
    contents.step = 7;
  }
  ~Api() override { std::filesystem::remove_all(folder); }

  std::vector<float> values = std::vector<float>(24);
  Contents contents;
  std::string folder = testing::TempDir() + "reshard-api-" + std::to_string(::getpid());
};

TEST_F(Api, averages_and_checks_the_average) {
  const std::vector sources{folder + "/a", folder + "/b"};
  save(contents, sources[0]);
  values[1] = 4;
  save(contents, sources[1]);
  average(sources, folder + "/mean", {{"weights", "2,1"}});
  float found = 0;
  Reader(folder + "/mean").read("head.weight", {0, 1}, {1, 1}, std::as_writable_bytes(std::span(&found, 1)));
  EXPECT_EQ(found, 2);
  EXPECT_TRUE(verify_average(sources, folder + "/mean", {{"weights", "2,1"}}).ok);
  EXPECT_FALSE(verify_average(sources, folder + "/mean").ok);
}

TEST_F(Api, saves_in_each_format_and_reads_a_box_back) {
  for (const std::string format :
       {"safetensors", "torch", "dcp", "deepspeed", "xla-fsdp", "olmo", "olmo-legacy", "smp"}) {
    SCOPED_TRACE(format);
    save(contents, folder + "/" + format, {{"to", format}, {"shards", "4"}, {"no-sync", ""}});
    const Reader reader(folder + "/" + format);
    std::vector<float> box(4);
    for (const char* key : {"head.weight", format == "smp" ? "embed.weight" : "embed.weight.exp_avg"}) {
      reader.read(key, {1, 2}, {2, 2}, std::as_writable_bytes(std::span(box)));
      EXPECT_THAT(box, ElementsAre(6, 7, 10, 11));
    }
    EXPECT_EQ(reader.format(), format);
    EXPECT_TRUE(compare(folder + "/safetensors", folder + "/" + format, {{"only", "model"}}).ok);
  }
}

TEST_F(Api, saving_other_values_is_not_taken_for_a_repeat) {
  save(contents, folder);
  EXPECT_THAT(save(contents, folder).text, HasSubstr("already in"));
  values[20] = -1;
  EXPECT_THAT([&] { save(contents, folder); }, fails_with(ErrorKind::usage, "--overwrite"));
}

TEST_F(Api, wrong_calls_are_usage_errors) {
  save(contents, folder);
  const Reader reader(folder);
  std::vector<std::byte> room(16);
  const auto usage = [](const std::string& text) { return fails_with(ErrorKind::usage, text); };
  EXPECT_THAT([&] { reader.read("embed.weight", {5, 0}, {2, 2}, room); }, usage("does not lie inside"));
  EXPECT_THAT([&] { reader.read("embed.weight", {0}, {4}, room); }, usage("does not lie inside"));
  EXPECT_THAT([&] { reader.read("embed.weight", {0, 0}, {3, 2}, room); }, usage("24 bytes"));
  EXPECT_THAT([&] { reader.read("other", {}, {}, room); }, usage("no tensor"));
  EXPECT_THAT([&] { inspect(folder, {{"shard", "2"}}); }, usage("no option 'shard'"));
  EXPECT_THAT([&] { convert(folder, folder + "/b", {{"overwrite", "false"}}); }, usage("no value"));
  EXPECT_THAT([&] { inspect(folder, {{"stall-timeout", "1"}}); }, usage("ends the process"));
  EXPECT_THAT([&] { inspect(folder, {}, {.communicator = Communicator{}}); }, usage("MPI_Init"));
  contents.tensors.front().info.shape = {6, 5};
  EXPECT_THAT([&] { save(contents, folder + "/c"); }, usage("expected 120 bytes"));
}

TEST_F(Api, reports_progress_can_be_cancelled_and_neither_prints_nor_starts_mpi) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  save(contents, folder + "/a");
  std::atomic<bool> stops = true;
  std::pair<int64_t, int64_t> last;
  const Control control{.progress = [&](int64_t done, int64_t total) { last = {done, total}; },
                        .should_stop = [&] { return stops.load(); }};
  const auto run = [&] { return convert(folder + "/a", folder + "/b", {{"to", "smp"}}, control); };
  EXPECT_THAT(run, fails_with(ErrorKind::stopped, "stopped"));
  EXPECT_FALSE(std::filesystem::exists(folder + "/b"));
  stops = false;
  EXPECT_THAT(run().notes, testing::Contains(HasSubstr("dropped: any optimizer")));
  EXPECT_TRUE(last.first > 0 && last.first == last.second);
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  int is_initialised = 1;
  MPI_Initialized(&is_initialised);
  EXPECT_EQ(is_initialised, 0);
}

}  // namespace
}  // namespace reshard
