#include "commands/task_share.hpp"

#include <algorithm>

#include "base/process.hpp"
#include "base/text.hpp"

namespace reshard::cli {

TaskShare::TaskShare(const Arguments& arguments) : every_(arguments.whole_number("every", 1)) {
  if (arguments.has("task")) {
    const std::vector<std::string> parts = split(arguments.text("task"), '/');
    index_ = parts.size() == 2 ? parse_count(parts[0]).value_or(-1) : -1;
    count_ = parts.size() == 2 ? parse_count(parts[1]).value_or(0) : 0;
    if (index_ < 0 || index_ >= count_ || count_ > INT32_MAX)
      throw usage_error("--task expects I/N with I from 0 to N - 1, found '{}'", arguments.text("task"));
    return;
  }
  const auto slurm = [](const std::string& name) {
    return parse_count(environment(("SLURM_ARRAY_TASK_" + name).c_str()));
  };
  const std::optional<int64_t> id = slurm("ID");
  if (!id) return;
  is_of_array_ = true;
  const int64_t least = std::min(slurm("MIN").value_or(*id), *id);
  const int64_t span = std::max(slurm("MAX").value_or(*id), *id) - least;
  const int64_t stride = std::max<int64_t>(slurm("STEP").value_or(1), 1);
  count_ = std::clamp<int64_t>(slurm("COUNT").value_or(1), 1, INT32_MAX);
  is_sparse_ = span != (count_ - 1) * stride;
  index_ = is_sparse_ ? (*id - least) * count_ / (span + 1) : (*id - least) / stride;
}

std::string TaskShare::description() const {
  if (count_ == 1 || is_sparse_) return "";
  return fmt::format("this is only the share {}/{} of the steps{}", index_, count_,
                     is_of_array_ ? ", by the Slurm job array; --task 0/1 takes them all" : "");
}

bool TaskShare::is_mine(int64_t step) const {
  if (every_) return step / *every_ % count_ == index_;
  // Multiples of the golden ratio spread evenly, for nearly any distance between the steps.
  const uint64_t fraction = static_cast<uint64_t>(step) * 0x9e3779b97f4a7c15 >> 32;
  return static_cast<int64_t>(fraction * static_cast<uint64_t>(count_) >> 32) == index_;
}

}  // namespace reshard::cli
