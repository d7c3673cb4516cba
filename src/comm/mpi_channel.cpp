#include "base/buffer.hpp"
#include "comm/bulk_channel.hpp"

namespace reshard {
namespace {

class MpiChannel final : public BulkChannel {
 public:
  explicit MpiChannel(Group& group) : group_(group) {}

  char* allocate(int64_t most_sent, int64_t most_received) override {
    return memory_.at_least(2 * (most_sent + most_received));
  }
  std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) override {
    return group_.start_exchange(send, receive);
  }

 private:
  Group& group_;
  Buffer memory_;
};

}  // namespace

std::unique_ptr<BulkChannel> make_mpi_channel(Group& group) { return std::make_unique<MpiChannel>(group); }

}  // namespace reshard
