#include <numeric>
#include <utility>

#include "base/buffer.hpp"
#include "comm/bulk_channel.hpp"
#include "comm/shared_memory.hpp"

namespace reshard {
namespace {

/// Each rank's resident size counts what it has touched of the others' memory, and a scheduler may limit that.
constexpr int most_sharing_ranks = 4;

class NoExchange final : public Exchange {
 public:
  void wait() override {}
};

class MpiChannel final : public BulkChannel {
 public:
  explicit MpiChannel(Group& group) : group_(group) {}

  char* allocate(int64_t most_sent, int64_t most_received) override {
    const int64_t bytes = 2 * (most_sent + most_received);
    if (!std::exchange(is_allocated_, true) && group_.size() <= most_sharing_ranks &&
        group_.ranks_on_node() == group_.size())
      shared_ = share_memory(group_, bytes);
    return shared_.empty() ? memory_.at_least(bytes) : shared_[group_.rank()].get();
  }

  std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) override {
    if (shared_.empty()) return group_.start_exchange(send, receive);
    const int64_t ranks = group_.size();
    offsets_.assign(ranks * ranks, 0);
    std::exclusive_scan(send.sizes.begin(), send.sizes.end(), offsets_.begin() + group_.rank() * ranks,
                        send.bytes - shared_[group_.rank()].get());
    group_.sum(offsets_);
    return std::make_unique<NoExchange>();
  }

  [[nodiscard]] char* left_at(int rank) const override {
    return shared_.empty() ? nullptr : shared_[rank].get() + offsets_[rank * group_.size() + group_.rank()];
  }

 private:
  Group& group_;
  bool is_allocated_ = false;
  Buffer memory_;
  std::vector<std::shared_ptr<char>> shared_;
  std::vector<int64_t> offsets_;  ///< By sender and then by receiver, in the sender's memory.
};

}  // namespace

std::unique_ptr<BulkChannel> make_mpi_channel(Group& group) { return std::make_unique<MpiChannel>(group); }

}  // namespace reshard
