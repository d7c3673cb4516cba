#include <array>

#include "base/buffer.hpp"
#include "comm/courier.hpp"

namespace reshard {
namespace {

class MpiCourier final : public Courier {
 public:
  explicit MpiCourier(Group& group) : group_(group) {}

  char* buffer(int index, int64_t size) override { return buffers_.at(index).at_least(size); }
  std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) override {
    return group_.start_exchange(send, receive);
  }

 private:
  Group& group_;
  std::array<Buffer, buffers> buffers_;
};

}  // namespace

std::unique_ptr<Courier> make_mpi_courier(Group& group) { return std::make_unique<MpiCourier>(group); }

}  // namespace reshard
