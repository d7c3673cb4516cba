#include <array>

#include "base/buffer.hpp"
#include "comm/bulk_channel.hpp"

namespace reshard {
namespace {

class MpiChannel final : public BulkChannel {
 public:
  explicit MpiChannel(Group& group) : group_(group) {}

  char* buffer(int index, int64_t size) override { return buffers_.at(index).at_least(size); }
  std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) override {
    return group_.start_exchange(send, receive);
  }

 private:
  Group& group_;
  std::array<Buffer, buffers> buffers_;
};

}  // namespace

std::unique_ptr<BulkChannel> make_mpi_channel(Group& group) { return std::make_unique<MpiChannel>(group); }

}  // namespace reshard
