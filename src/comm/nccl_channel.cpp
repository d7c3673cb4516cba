#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <thread>

#include <dlfcn.h>

#include "base/process.hpp"
#include "comm/bulk_channel.hpp"
#include "comm/gpu_link.hpp"

namespace reshard {
namespace {

std::string path_of_plugin() {
  if (std::string named = environment("RESHARD_NCCL_PLUGIN"); !named.empty()) return named;
  std::error_code unknown;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", unknown);
  return (program.parent_path() / RESHARD_PLUGINS_FROM_PROGRAM / "libreshard_nccl.so").lexically_normal();
}

/// The library stays loaded, since CUDA does not take kindly to being unloaded.
OpenGpuLink load_plugin() {
  void* library = ::dlopen(path_of_plugin().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = library == nullptr ? nullptr : ::dlsym(library, open_gpu_link_symbol);
  if (symbol != nullptr) return reinterpret_cast<OpenGpuLink>(symbol);
  throw usage_error(
      "--transport nccl cannot load its plug-in ({}); build reshard where the CUDA Toolkit and NCCL are installed, or "
      "use --transport mpi",
      ::dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
}

class NcclChannel final : public BulkChannel {
 public:
  NcclChannel(Group& group, Seconds patience) : group_(group), patience_(patience) {
    const std::vector<int>& nodes = group.nodes();
    const auto rank_on_node = std::count(nodes.begin(), nodes.begin() + group.rank(), nodes[group.rank()]);
    link_.reset(load_plugin()(static_cast<int>(rank_on_node)));
    check_own_gpus();
    link_->start_joining(from_rank(group, 0, [&] { return link_->make_id(); }), group.rank(), group.size());
    wait("join the other ranks");
  }

  char* allocate(std::int64_t most_sent, std::int64_t most_received) override {
    if (memory_ == nullptr) memory_ = link_->allocate(most_sent, most_received);
    return memory_;
  }

  std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) override {
    link_->start_exchange(send.bytes, send.sizes, receive.bytes, receive.sizes);
    return std::make_unique<Round>(*this);
  }

 private:
  struct Round final : Exchange {
    explicit Round(NcclChannel& owner) : channel(owner) {}
    void wait() override { channel.wait("exchange slices"); }
    NcclChannel& channel;
  };

  /// NCCL takes ranks with different NCCL_HOSTID for different nodes, which lets tests run several on one GPU.
  void check_own_gpus() {
    const std::vector<std::string> gpus = gather(
        group_,
        fmt::format("{} {} {}", group_.nodes()[group_.rank()], environment("NCCL_HOSTID"), link_->address_of_gpu()));
    std::map<std::string, size_t> users;
    for (size_t rank = 0; rank < gpus.size(); ++rank) {
      if (const auto [first, is_new] = users.emplace(gpus[rank], rank); !is_new)
        throw Error(
            ErrorKind::system, "",
            fmt::format("--transport nccl needs a GPU for each rank, but ranks {} and {} would share one; start no "
                        "more ranks on a node than it has GPUs, or use --transport mpi",
                        first->second, rank));
    }
  }

  bool poll() {
    try {
      return link_->poll();
    } catch (const std::runtime_error& error) {
      if (!link_->sees_one_gpu() || group_.ranks_on_node() == 1) throw;
      throw std::runtime_error(fmt::format(
          "{}; this rank sees only its own GPU, and NCCL may need to see all of the node's: with Slurm, use "
          "--gpus-per-node and not --gpus-per-task",
          error.what()));
    }
  }

  /// The ranks keep in touch over MPI meanwhile, so an error on one stops those that NCCL would leave waiting for it.
  void wait(std::string_view purpose) {
    const auto start = std::chrono::steady_clock::now();
    for (bool is_done = false;; std::this_thread::sleep_for(std::chrono::microseconds(20))) {
      is_done = is_done || poll();
      if (!is_done && std::chrono::steady_clock::now() - start > patience_) {
        throw Error(ErrorKind::system, "",
                    fmt::format("rank {} has waited {} s for NCCL to {}; NCCL_DEBUG=INFO may tell why, and "
                                "--transport mpi does without it",
                                group_.rank(), patience_.count(), purpose));
      }
      std::int64_t waiting = is_done ? 0 : 1;
      group_.sum({&waiting, 1});
      if (waiting == 0) return;
    }
  }

  Group& group_;
  Seconds patience_;
  std::unique_ptr<GpuLink> link_;
  char* memory_ = nullptr;
};

}  // namespace

bool has_nccl_plugin() {
  std::error_code unknown;
  return std::filesystem::exists(path_of_plugin(), unknown);
}

std::unique_ptr<BulkChannel> make_nccl_channel(Group& group, Seconds patience) {
  return std::make_unique<NcclChannel>(group, patience);
}

}  // namespace reshard
