/// One suite for all transports.
#include "base/process.hpp"
#include "mpi/world.hpp"
#include "pipeline/sample.hpp"
#include "pipeline/write_output.hpp"
#include "support/checks.hpp"
#include "support/faults.hpp"

namespace reshard::test {
namespace {

constexpr int64_t sample_bytes = 20 * mib;

class Transports : public testing::TestWithParam<Transport> {
 protected:
  void SetUp() override {
    Workspace workspace(world(), RunOptions());
    Conversion sample;
    describe_conversion(workspace, {.checkpoint = make_sample({sample_bytes, 3}, workspace.inputs.catalog)},
                        {"xla-fsdp", 4}, sample);
    write_output(workspace, sample, {.path = folder / "in", .durability = Durability::unsynced});
  }

  Outcome run(Group& group, const std::string& name, const OutputRequest& request, Faults* faults = nullptr,
              bool is_sequential = false) {
    Outcome outcome;
    together(group, [&] {
      Workspace workspace(group, {.memory_bytes = least_memory_bytes,
                                  .threads = 2,
                                  .transport = &group == &world() ? GetParam() : Transport::direct,
                                  .observer = faults});
      Conversion conversion;
      describe_conversion(workspace, open_checkpoint(workspace.inputs, {{folder / "in"}}), request, conversion);
      outcome =
          write_output(workspace, conversion,
                       {.path = folder / name, .durability = Durability::unsynced, .is_sequential = is_sequential});
    });
    return outcome;
  }

  SharedFolder folder;
};

TEST_P(Transports, write_the_bytes_that_one_process_writes) {
  for (const OutputRequest& request :
       {OutputRequest{.shards = 3}, {"torch"}, {"hdf5"}, {.selection = {.dtype = DType::bfloat16}}}) {
    const std::string name = fmt::format("{}{}", request.format, request.shards.value_or(1));
    run(world(), name, request);
    if (world().rank() != 0) continue;
    run(*make_lone_group(), name + "-alone", request);
    EXPECT_TRUE(contents_of(folder / name) == contents_of(folder / (name + "-alone"))) << name;
  }
}

TEST_P(Transports, write_the_same_bytes_sequentially) {
  run(world(), "sequential", {.shards = 3}, nullptr, true);
  run(world(), "plain", {.shards = 3});
  EXPECT_TRUE(contents_of(folder / "sequential") == contents_of(folder / "plain"));
}

TEST_P(Transports, read_the_source_once) {
  const Outcome outcome = run(world(), "out", {.shards = 3});
  EXPECT_NEAR(static_cast<double>(outcome.bytes_read) / static_cast<double>(outcome.bytes_written), 1.0, 0.1);
  EXPECT_EQ(outcome.bytes_sent > 0,
            GetParam() == Transport::nccl || (GetParam() == Transport::mpi && world().size() > 1));
}

TEST_P(Transports, notice_one_flipped_bit_and_leave_nothing) {
  const std::string path = folder / "in/rank-2-of-4-model.pth";
  if (world().rank() == 0) {
    std::string bytes = read_file(path);
    bytes[bytes.size() / 2] ^= 1;
    write_file(path, bytes);
  }
  world().barrier();
  EXPECT_THAT(error_of([&] { run(world(), "out", {"torch"}); }), AllOf(HasSubstr(path), HasSubstr("CRC")));
  EXPECT_EQ(local_storage().list(folder.path()).size(), 1U);
}

TEST_P(Transports, stop_together_when_one_rank_cannot_write) {
  Faults faults([](std::string_view call, const std::string& path) {
    if (call == "write" && world().rank() == world().size() - 1)
      throw Error(ErrorKind::system, path, "the disk is gone");
  });
  EXPECT_THAT(error_of([&] { run(world(), "out", {"torch"}, &faults); }), HasSubstr("the disk is gone"));
  EXPECT_EQ(local_storage().list(folder.path()).size(), 1U);
}

/// `nccl` runs over the stand-in library, where the real headers were there to build it with.
std::vector<Transport> transports() {
  std::vector all{Transport::direct, Transport::mpi};
  if (!environment("RESHARD_NCCL_PLUGIN").empty()) all.push_back(Transport::nccl);
  return all;
}

INSTANTIATE_TEST_SUITE_P(All, Transports, testing::ValuesIn(transports()),
                         [](const auto& row) { return std::string(name_of(row.param)); });

}  // namespace
}  // namespace reshard::test
