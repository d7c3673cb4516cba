#include <numeric>

#include "plan/partition.hpp"
#include "plan/routing.hpp"
#include "plan/sites.hpp"
#include "plan/transfer.hpp"
#include "support/checks.hpp"

namespace reshard::test {
namespace {

/// A tensor whose elements are their own row-major numbers, cut into random boxes with random strides.
class NumberedTensor {
 public:
  NumberedTensor() : tensor{.name = "t", .dtype = DType::int32} {
    for (int64_t axis = pick(0, 3); axis > 0; --axis) tensor.shape.push_back(pick(1, 6));
    cut(Box::whole(tensor.shape));
    tensor.finish();
  }

  /// The sum of each coordinate of `box`'s element `number`, counted from `origin`, times its stride.
  static int64_t position(const Box& box, int64_t number, const Dims& origin, const Dims& strides) {
    int64_t sum = 0;
    for (size_t axis = box.ndim(); axis-- > 0; number /= box.shape[axis]) {
      sum += (origin[axis] + number % box.shape[axis]) * strides[axis];
    }
    return sum;
  }
  [[nodiscard]] int64_t value(const Box& box, int64_t number) const {
    return position(box, number, box.origin, dense_strides(tensor.shape));
  }

  Tensor tensor;
  std::vector<std::map<int64_t, int64_t>> records;  ///< From a byte offset to the value there.

 private:
  void cut(const Box& box) {
    const auto axis = static_cast<size_t>(pick(0, std::ssize(box.shape)));
    if (axis == box.ndim() || box.shape[axis] == 1) return store(box);
    const int64_t middle = box.origin[axis] + pick(1, box.shape[axis] - 1);
    cut(box.with(axis, {box.origin[axis], middle}));
    cut(box.with(axis, {middle, box.along(axis).end}));
  }

  void store(const Box& box) {
    View view = View::dense(static_cast<RecordId>(records.size()), 4 * pick(0, 3), DType::int32, box.shape);
    int64_t stride = 4;
    const int64_t turn = pick(0, 2);
    for (size_t i = box.ndim(); i-- > 0;) {
      const size_t axis = (i + turn) % box.ndim();
      view.strides_bytes[axis] = stride;
      stride *= box.shape[axis] + pick(0, 1);
    }
    auto& record = records.emplace_back();
    for (int64_t i = 0; i < box.count(); ++i) {
      record[view.offset_bytes + position(box, i, Dims(box.ndim(), 0), view.strides_bytes)] = value(box, i);
    }
    tensor.add(view, box.origin);
  }
};

void for_each_element(const Transfer& transfer, size_t depth, int64_t source, int64_t target,
                      const std::function<void(int64_t, int64_t)>& copy) {
  if (depth == transfer.loops.size()) return copy(source, target);
  const Transfer::Loop& loop = transfer.loops[depth];
  for (int64_t i = 0; i < loop.count; ++i) {
    for_each_element(transfer, depth + 1, source + i * loop.source_stride, target + i * loop.target_stride, copy);
  }
}

TEST(Plan, every_output_element_is_written_exactly_once_with_the_right_value) {
  check_property([] {
    const NumberedTensor source;
    FileContent file;
    std::vector<std::vector<int64_t>> wanted;
    for (int64_t part = pick(1, 3); part > 0; --part) {
      file.add_zeros(4 * pick(0, 2));
      wanted.resize(file.size() / 4);
      Box box = Box::whole(source.tensor.shape);
      for (size_t axis = 0; axis < box.ndim(); ++axis) {
        const int64_t begin = pick(0, box.shape[axis] - 1);
        box = box.with(axis, {begin, pick(begin + 1, box.shape[axis])});
      }
      file.add_region({&source.tensor, box});
      for (int64_t i = 0; i < box.count(); ++i) wanted.push_back({source.value(box, i)});
    }
    std::vector<std::vector<int64_t>> written(wanted.size());
    const int64_t block = 4 * pick(1, 40);
    for (int64_t begin = 0; begin < file.size(); begin += block) {
      for (const Transfer& transfer : transfers_for(file, {begin, std::min(begin + block, file.size())})) {
        for_each_element(transfer, 0, transfer.source_offset, transfer.target_offset, [&](int64_t from, int64_t to) {
          require(to >= 0 && to < block, "a target inside the block");
          written.at((begin + to) / 4).push_back(source.records.at(transfer.record).at(from));
        });
      }
    }
    require(written == wanted, "each element once");
  });
}

Partition::Team first_ranks(int count) {
  Partition::Team team(count);
  std::iota(team.begin(), team.end(), 0);
  return team;
}

TEST(Plan, the_ranks_blocks_tile_the_files_in_equal_shares) {
  check_property([] {
    constexpr int64_t block = disk_block_bytes;
    std::vector<FileToWrite> files(pick(1, 6));
    int64_t total = 0;
    for (FileToWrite& file : files) total += file.size = pick(0, 5) * block + pick(0, 1) * pick(0, block);
    const auto ranks = static_cast<int>(pick(1, 9));
    const Partition partition(files, {first_ranks(ranks)});
    std::vector<int64_t> reached(files.size());
    for (int rank = 0; rank < ranks; ++rank) {
      const Blocks blocks(partition, partition.shares_of_rank(rank));
      for (size_t number = 0; number < blocks.count(); ++number) {
        const auto [file, range] = blocks[number];
        require(range.begin == reached[file] && range.begin % block == 0, "the next block of the grid");
        reached[file] = range.end;
      }
      require(std::abs(blocks.bytes() - total / ranks) <= block, "a fair share");
    }
    require(std::ranges::equal(reached, files, {}, {}, &FileToWrite::size), "all of each file");
  });
}

TEST(Plan, each_rank_takes_the_same_part_of_each_file_of_a_column_set) {
  check_property([] {
    constexpr int64_t block = disk_block_bytes;
    const int64_t size = pick(1, 40 * block);
    std::vector<FileToWrite> files(pick(2, 8));
    for (FileToWrite& file : files) file = {.size = size + pick(0, 1000), .column_set = ColumnSet{0, 8}};
    const Partition partition(files, {first_ranks(static_cast<int>(pick(1, 9)))});
    for (size_t file = 0; file < files.size(); ++file) {
      int64_t reached = 0;
      for (const Partition::Share& share : partition.shares_of_file(file)) {
        require(share.range.begin == reached && reached % block == 0, "the next block of the grid");
        const auto others = partition.shares_of_file(0);
        const auto twin = std::ranges::find(others, share.rank, &Partition::Share::rank);
        require(twin == others.end() ? share.range.size() <= block : std::abs(twin->range.begin - reached) <= block,
                "the same part");
        reached = share.range.end;
      }
      require(reached == files[file].size, "all of the file");
    }
  });
}

TEST(Plan, a_file_is_written_by_its_own_team_and_a_sequential_one_by_one_rank) {
  const Partition partition({{.size = 9 * mib, .team = 1}, {.size = 9 * mib, .is_sequential = true}},
                            {{0, 1, 2}, {3, 4}});
  const auto ranks_of = [&](size_t file) {
    std::vector<int> ranks;
    for (const Partition::Share& share : partition.shares_of_file(file)) ranks.push_back(share.rank);
    return ranks;
  };
  EXPECT_THAT(ranks_of(0), ElementsAre(3, 4));
  EXPECT_THAT(ranks_of(1), ElementsAre(1));
}

TEST(Plan, an_object_of_any_size_keeps_to_the_limits_on_parts) {
  for (const int64_t size : {int64_t{1}, 80'000 * mib, 80'000 * mib + 1, 48 * kib * gib}) {
    EXPECT_LE(divide_up(size, part_bytes_for(size)), 10'000);
    EXPECT_THAT(part_bytes_for(size), AllOf(testing::Ge(5 * mib), testing::Le(5 * gib)));
  }
}

TEST(Plan, shards_are_dealt_to_sites_as_slurm_deals_tasks) {
  Layout layout{.files = {{"for all"}}, .shards = 5};
  for (int shard = 0; shard < 5; ++shard) layout.files.push_back({.shard = shard});
  EXPECT_THAT(files_at(1, 3, layout, {}), ElementsAre(true, false, false, true, true, false));
  EXPECT_THAT(files_at(2, 3, layout, {}), ElementsAre(true, false, false, false, false, true));
  EXPECT_THAT(files_at(1, 3, layout, {.shards_per_site = 4}), ElementsAre(true, false, false, false, false, true));
  EXPECT_THAT(files_at(2, 3, layout, {.shards_per_site = 4}), testing::Each(false));
  EXPECT_THAT(error_of([&] { std::ignore = files_at(0, 3, layout, {.shards_per_site = 1}); }),
              HasSubstr("needs 5 nodes"));
}

TEST(Plan, a_thousand_ranks_read_and_write_a_tensor_of_8_gib_once) {
  constexpr int ranks = 1024;
  constexpr int64_t shard_elements = 2 * mib;
  Catalog catalog;
  FileAccess access(ranks);
  Checkpoint checkpoint;
  Tensor& tensor = checkpoint.main().tensors.emplace_back(
      Tensor{.name = "t", .dtype = DType::float32, .shape = {128 * kib, 16 * kib}});
  for (int shard = 0; shard < ranks; ++shard) {
    access.add(4 * shard_elements, {ranks - 1 - shard});
    const RecordId record = catalog.add({0, 4 * shard_elements, static_cast<FileId>(shard)});
    tensor.add_flat(View::dense(record, 0, DType::float32, {shard_elements}), shard * shard_elements);
  }
  tensor.finish();
  FileContent content;
  content.add_region(Region::whole(tensor));
  const Layout layout{.files = {{"out", [&] { return content; }}}};
  const std::array<const Checkpoint*, 1> sources{&checkpoint};
  const Routing routing(access, catalog, Transport::automatic, sources);

  EXPECT_EQ(routing.transport(), Transport::mpi);
  for (const RankLoad& load : price(layout, Partition({{8 * gib}}, {first_ranks(ranks)}), routing, ranks)) {
    ASSERT_THAT((std::array{load.read, load.sent, load.written}), testing::Each(8 * mib));
  }
}

}  // namespace
}  // namespace reshard::test
