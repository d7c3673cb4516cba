#include "base/machine.hpp"

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include <sched.h>

#include "base/checksums.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

std::optional<std::int64_t> number_in(const std::string& path, int position = 0) {
  std::ifstream file(path);
  std::string word;
  for (int i = 0; i <= position; ++i) file >> word;
  return file ? parse_count(word) : std::nullopt;
}

/// The folders of this process's control groups, of either version, and of all their ancestors.
std::vector<std::string> control_groups() {
  std::vector<std::string> folders;
  std::ifstream list("/proc/self/cgroup");
  for (std::string line; std::getline(list, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() != 3) continue;
    const std::string& controllers = fields[1];
    if (!controllers.empty() && controllers != "memory" && !contains(controllers, "cpuacct")) continue;
    std::string folder = "/sys/fs/cgroup/" + controllers;
    for (const std::string& part : split(fields[2], '/')) folders.push_back(folder += part + "/");
  }
  return folders;
}

template <class T>
void lower_to(std::optional<T>& limit, T found) {
  limit = std::min(limit.value_or(found), found);
}

}  // namespace

Allowance allowance_of_this_process() {
  Allowance allowance;
  cpu_set_t set{};
  const bool known = sched_getaffinity(0, sizeof(set), &set) == 0;
  allowance.processors = std::max(1, known ? CPU_COUNT(&set) : static_cast<int>(std::thread::hardware_concurrency()));
  allowance.processor_set = hash_of({reinterpret_cast<const char*>(&set), sizeof(set)}, host_identity());

  const auto apply_quota = [&](std::optional<std::int64_t> quota, std::optional<std::int64_t> period) {
    if (!quota || !period || *period == 0) return;
    lower_to(allowance.processor_quota, static_cast<double>(*quota) / static_cast<double>(*period));
  };
  for (const std::string& folder : control_groups()) {
    apply_quota(number_in(folder + "cpu.max"), number_in(folder + "cpu.max", 1));
    apply_quota(number_in(folder + "cpu.cfs_quota_us"), number_in(folder + "cpu.cfs_period_us"));
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (const auto bytes = number_in(folder + name)) lower_to(allowance.memory_bytes, *bytes);
    }
  }
  return allowance;
}

}  // namespace reshard
