/// plan_as_one_rank SOURCE SHARDS RANKS
///
/// Does all the planning of one of RANKS ranks, down to the transfers of its last block, on one thread. Under mpirun
/// with fewer ranks than that, each parses and measures more files than its share, so its time and memory are upper
/// bounds.
#include <numeric>

#include "comm/launch.hpp"
#include "pipeline/conversion.hpp"
#include "plan/transfer.hpp"

namespace reshard {
namespace {

void plan(const std::string& source, int shards, int ranks) {
  const auto group = join_launched_ranks();
  Workspace workspace(*group, {.threads = 1});
  Conversion conversion;
  describe_conversion(workspace, open_checkpoint(workspace.inputs, {.paths = {source}}), {.shards = shards},
                      conversion);
  std::vector<FileToWrite> files;
  for (const int64_t size : conversion.file_sizes()) files.push_back({size});
  Partition::Team everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  const Partition partition(std::move(files), {everyone});

  size_t transfers = 0;
  for (const FileRange& share : partition.shares_of_rank(group->rank() * ranks / group->size())) {
    const FileContent content = conversion.layout.files[share.file].describe();
    const Blocks blocks(partition, {share});
    for (size_t i = 0; i < blocks.count(); ++i) transfers += transfers_for(content, blocks[i].range).size();
  }
  fmt::print("{} transfers\n", transfers);
}

}  // namespace
}  // namespace reshard

// NOLINTNEXTLINE(bugprone-exception-escape): the message of an uncaught exception will do here
int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  reshard::plan(words.at(1), std::stoi(words.at(2)), std::stoi(words.at(3)));
}
