#include "run/paced_files.hpp"

#include <algorithm>
#include <mutex>
#include <thread>

#include "base/periodic.hpp"

namespace reshard {
namespace {

using Clock = std::chrono::steady_clock;

class PacedFiles final : public OutputFiles {
 public:
  PacedFiles(std::unique_ptr<OutputFiles> files, double bytes_per_second, std::function<void()> while_waiting)
      : files_(std::move(files)), bytes_per_second_(bytes_per_second), while_waiting_(std::move(while_waiting)) {}

  std::string put(size_t file, int64_t offset, std::string_view block) override {
    for (const Clock::time_point turn = take_turn(block.size()); Clock::now() < turn; while_waiting_())
      std::this_thread::sleep_until(std::min(turn, Clock::now() + std::chrono::milliseconds(50)));
    return files_->put(file, offset, block);
  }
  void leave(size_t file) override { files_->leave(file); }
  void make_durable(std::span<const size_t> files) override { files_->make_durable(files); }
  [[nodiscard]] bool stores_at_once(size_t file) const override { return files_->stores_at_once(file); }
  [[nodiscard]] bool can_amend() const override { return files_->can_amend(); }
  void amend(size_t file, std::span<const Range> ranges,
             const std::function<void(size_t, std::span<char>)>& change) override {
    files_->amend(file, ranges, change);
  }

 private:
  /// Time in which nothing was written earns at most a second of credit.
  Clock::time_point take_turn(size_t bytes) {
    const std::lock_guard lock(mutex_);
    const Seconds cost(static_cast<double>(bytes) / bytes_per_second_);
    paid_until_ = std::max(paid_until_, Clock::now() - std::chrono::seconds(1));
    return paid_until_ += std::chrono::duration_cast<Clock::duration>(cost);
  }

  std::unique_ptr<OutputFiles> files_;
  double bytes_per_second_;
  std::function<void()> while_waiting_;
  std::mutex mutex_;
  Clock::time_point paid_until_ = Clock::now();
};

}  // namespace

std::unique_ptr<OutputFiles> paced(std::unique_ptr<OutputFiles> files, double bytes_per_second,
                                   std::function<void()> while_waiting) {
  return std::make_unique<PacedFiles>(std::move(files), bytes_per_second, std::move(while_waiting));
}

}  // namespace reshard
