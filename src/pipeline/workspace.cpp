#include "pipeline/workspace.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/machine.hpp"
#include "base/text.hpp"

namespace reshard {
namespace {

constexpr int64_t default_memory_bytes = 48 * mib;
/// As many as the default memory has buffers for.
constexpr int most_default_threads = 12;

int default_threads(Group& group, const Allowance& allowance) {
  const auto sharers = std::ranges::count(gather(group, allowance.processor_set), allowance.processor_set);
  int threads = allowance.processors / static_cast<int>(sharers);
  if (allowance.processor_quota) {
    threads = std::min(threads, static_cast<int>(std::ceil(*allowance.processor_quota / group.ranks_on_node())));
  }
  return std::clamp(threads, 1, most_default_threads);
}

int64_t default_memory(Group& group, const Allowance& allowance) {
  // The rest of a tight limit is for the metadata, the MPI library and dirty pages.
  const int64_t share = allowance.memory_bytes.value_or(INT64_MAX) / group.ranks_on_node() / 4;
  return std::ranges::min(gather(group, std::clamp(share, least_memory_bytes, default_memory_bytes)));
}

std::string default_scratch() {
  const char* folder = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing sets the environment
  return folder == nullptr || *folder == '\0' ? "/tmp" : folder;
}

}  // namespace

Workspace::Workspace(Group& ranks, Storage& storage, const RunOptions& options)
    : group(ranks),
      inputs(ranks, storage, 1, options.scratch.empty() ? default_scratch() : options.scratch),
      transport(options.transport),
      progress(options.progress) {
  const Allowance allowance = allowance_of_this_process();
  inputs.threads = options.threads.value_or(default_threads(ranks, allowance));
  memory_bytes = options.memory_bytes.value_or(default_memory(ranks, allowance));
  if (memory_bytes < least_memory_bytes) {
    throw usage_error("--memory must be at least {}, found {}", format_size(least_memory_bytes),
                      format_size(memory_bytes));
  }
}

}  // namespace reshard
