#include "comm/group.hpp"

#include <algorithm>
#include <new>

namespace reshard {
namespace {

class FinishedExchange final : public Exchange {
 public:
  void wait() override {}
};

class LoneGroup final : public Group {
 public:
  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 1; }
  [[nodiscard]] const std::vector<int>& nodes() const override { return nodes_; }
  void limit_waiting(Seconds /*patience*/, std::function<void(const Error&)> /*give_up*/) override {}
  void barrier() override {}
  void sum(std::span<int64_t> /*numbers*/) override {}
  std::vector<std::string> all_gather(std::string mine) override { return {std::move(mine)}; }
  std::vector<std::string> all_to_all(std::vector<std::string> messages) override { return messages; }
  std::unique_ptr<Exchange> start_exchange(ExchangeBuffer send, ExchangeBuffer receive) override {
    std::copy_n(send.bytes, send.sizes[0], receive.bytes);
    return std::make_unique<FinishedExchange>();
  }
  Error fail(const Error& error) override { return error; }

 private:
  std::vector<int> nodes_{0};
};

}  // namespace

int Group::ranks_on_node() const { return static_cast<int>(std::ranges::count(nodes(), nodes()[rank()])); }

std::unique_ptr<Group> make_lone_group() { return std::make_unique<LoneGroup>(); }

SharedError share_current_exception(Group& group) {
  const auto share = [&](const Error& error) { return SharedError(group.fail(error)); };
  try {
    throw;
  } catch (const SharedError& error) {
    return error;
  } catch (const Error& error) {
    return share(error);
  } catch (const std::bad_alloc&) {
    return share({ErrorKind::system, "", fmt::format("rank {} ran out of memory", group.rank())});
  } catch (const std::exception& error) {
    return share({ErrorKind::system, "", fmt::format("rank {} failed: {}", group.rank(), error.what())});
  }
}

}  // namespace reshard
