#include "pipeline/workspace.hpp"

#include <algorithm>
#include <cmath>

#include "base/machine.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "storage/path.hpp"
#include "storage/watchdog.hpp"

namespace reshard {
namespace {

constexpr int64_t default_memory_bytes = 44 * mib;
/// As many as the default memory has buffers for.
constexpr int most_default_threads = 11;
constexpr int64_t memory_bytes_for_buckets = 416 * mib;
constexpr int64_t most_default_memory_bytes = gib;
constexpr int64_t largest_block_bytes = 64 * mib;
constexpr int requests_in_flight = 32;
constexpr Seconds default_nccl_patience{600};

int default_threads(Group& group, const Allowance& allowance) {
  const auto sharers = std::ranges::count(gather(group, allowance.processor_set), allowance.processor_set);
  int threads = allowance.processors / static_cast<int>(sharers);
  if (allowance.processor_quota) {
    threads = std::min(threads, static_cast<int>(std::ceil(*allowance.processor_quota / group.ranks_on_node())));
  }
  return std::clamp(threads, 1, most_default_threads);
}

int64_t default_memory(Group& group, const Allowance& allowance, int64_t wanted) {
  // The rest of a tight limit is for the metadata, the MPI library and dirty pages.
  const int64_t share = allowance.memory_bytes.value_or(INT64_MAX) / group.ranks_on_node() / 4;
  return std::ranges::min(gather(group, std::clamp(share, least_memory_bytes, wanted)));
}

}  // namespace

struct Workspace::Lasting {
  Lasting(Group& group, RunOptions given) : options(std::move(given)) {
    if (options.stall_timeout) {
      group.limit_waiting(*options.stall_timeout, options.give_up);
      options.observer = &watchdog.emplace(group.rank(), *options.stall_timeout, options.give_up);
    }
    const Allowance allowance = allowance_of_this_process();
    threads = options.threads.value_or(options.uses_buckets ? requests_in_flight : default_threads(group, allowance));
    // The ranks of a node share its connection to a file system.
    threads_if_far = options.threads.value_or(std::max(threads, requests_in_flight / group.ranks_on_node()));
    const int64_t block_bytes = options.block_bytes.value_or(disk_block_bytes);
    if (block_bytes % mib != 0 || block_bytes > largest_block_bytes)
      throw usage_error("--block-size expects a multiple of 1M up to 64M, found {}", format_size(block_bytes));
    const int64_t usual = options.uses_buckets ? memory_bytes_for_buckets : default_memory_bytes;
    memory_bytes = options.memory_bytes.value_or(default_memory(group, allowance, std::max(usual, 16 * block_bytes)));
    memory_bytes_if_far = options.memory_bytes.value_or(
        default_memory(group, allowance, std::max(memory_bytes, 4 * disk_block_bytes * threads_if_far)));
    if (memory_bytes < least_memory_bytes) {
      throw usage_error("--memory must be at least {}, found {}", format_size(least_memory_bytes),
                        format_size(memory_bytes));
    }
    if (options.scratch.empty()) options.scratch = environment("TMPDIR").empty() ? "/tmp" : environment("TMPDIR");
    if (options.uses_buckets && !has_buckets()) {
      throw usage_error(
          "this reshard was built without buckets; install libcurl4-openssl-dev, libssl-dev and libpugixml-dev, and "
          "build with -DRESHARD_BUCKETS=ON");
    }
    source = make_routed_storage(make_bucket_storage(options.source_buckets), options.observer);
    destination = make_routed_storage(make_bucket_storage(options.destination_buckets), options.observer);
  }

  RunOptions options;
  int threads = 1;
  int threads_if_far = 1;
  int64_t memory_bytes = 0;
  int64_t memory_bytes_if_far = 0;
  std::optional<Watchdog> watchdog;
  std::unique_ptr<Storage> source;
  std::unique_ptr<Storage> destination;
};

Workspace::Workspace(Group& ranks, const RunOptions& options)
    : Workspace(ranks, std::make_shared<Lasting>(ranks, options)) {}

Workspace::Workspace(Group& ranks, std::shared_ptr<Lasting> lasting)
    : lasting_(std::move(lasting)),
      group(ranks),
      inputs(ranks, *lasting_->source, lasting_->threads, lasting_->options.scratch) {
  inputs.threads_if_far = lasting_->threads_if_far;
  if (!lasting_->options.should_stop) return;
  inputs.check_for_stop = [should_stop = lasting_->options.should_stop] {
    if (should_stop()) throw Error(ErrorKind::stopped, "", "stopped on request");
  };
}

Inputs Workspace::inputs_at_destination(Group& alone) const {
  return {alone, destination_storage(), inputs.threads, lasting_->options.scratch};
}

Storage& Workspace::destination_storage() const { return *lasting_->destination; }

Transport Workspace::transport() const { return lasting_->options.transport; }

int64_t Workspace::memory_bytes() const {
  return std::max(inputs.is_far ? lasting_->memory_bytes_if_far : lasting_->memory_bytes, memory_bytes_for_stripes_);
}

void Workspace::fit_to_stripe(int64_t stripe_bytes) {
  stripe_bytes = from_rank(group, 0, [&] { return stripe_bytes; });
  const RunOptions& options = lasting_->options;
  if (options.block_bytes || stripe_bytes <= disk_block_bytes || stripe_bytes % mib != 0 ||
      stripe_bytes > largest_block_bytes)
    return;
  const int64_t memory =
      options.memory_bytes.value_or(default_memory(group, allowance_of_this_process(), 16 * stripe_bytes));
  if (memory < 8 * stripe_bytes) return;
  stripe_bytes_ = stripe_bytes;
  memory_bytes_for_stripes_ = memory;
}

int64_t Workspace::bytes_to_hold() const { return std::max<int64_t>(memory_bytes() - 8 * bucket_block_bytes, 0) / 3; }

bool Workspace::reads_buckets() const {
  for (FileId file = 0; lasting_->options.uses_buckets && file < inputs.files.count(); ++file) {
    if (inputs.files.traits(file).is_far) return true;
  }
  return false;
}

int64_t Workspace::block_bytes() const {
  if (lasting_->options.block_bytes) return *lasting_->options.block_bytes;
  return reads_buckets() && lasting_->memory_bytes >= 8 * bucket_block_bytes
             ? round_up(bucket_block_bytes, stripe_bytes_)
             : stripe_bytes_;
}

Executor Workspace::executor_for(const Routing& routing, ExecutorOptions options, int64_t held_bytes) {
  const Seconds patience = lasting_->options.stall_timeout.value_or(default_nccl_patience);
  options.memory_bytes = memory_bytes() - held_bytes;
  if (!lasting_->options.memory_bytes && !routing.needs_exchange()) {
    // Ranks at other sites may have other files, and all have to take part.
    const int64_t band = std::ranges::max(gather(group, options.band_bytes));
    const int64_t wanted =
        std::clamp(2 * band + 16 * options.block_bytes, least_memory_bytes, most_default_memory_bytes);
    if (band != 0)
      options.memory_bytes = std::max(options.memory_bytes, default_memory(group, allowance_of_this_process(), wanted));
  }
  options.reads_buckets = reads_buckets() && options.block_bytes > disk_block_bytes;
  options.progress = lasting_->options.progress;
  return {inputs, routing,
          transport() == Transport::nccl ? make_nccl_channel(group, patience) : make_mpi_channel(group),
          std::move(options)};
}

}  // namespace reshard
