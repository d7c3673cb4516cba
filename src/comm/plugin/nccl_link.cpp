/// The NCCL plug-in, and the only place with CUDA or NCCL calls.
///
/// An exchange is three steps on one stream: a copy to the GPU, one group of sends and receives, and a copy back. The
/// communicator is non-blocking, so that no call can hang on a rank that has died.
#include <array>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include <cuda_runtime_api.h>
#include <nccl.h>

#include "comm/gpu_link.hpp"

namespace reshard {
namespace {

void check(cudaError_t code, const char* action) {
  if (code != cudaSuccess)
    throw std::runtime_error(std::string("CUDA could not ") + action + ": " + cudaGetErrorString(code));
}

void check(ncclResult_t code, const char* action) {
  if (code != ncclSuccess && code != ncclInProgress)
    throw std::runtime_error(std::string("NCCL could not ") + action + ": " + ncclGetErrorString(code));
}

template <cudaError_t (*allocate)(void**, size_t), cudaError_t (*release)(void*)>
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (bytes_ != nullptr) release(bytes_);
  }

  char* at_least(size_t size) {
    if (size > capacity_) {
      constexpr size_t step = size_t{4} << 20;  // Allocating is slow, so it should be rare.
      if (bytes_ != nullptr) check(release(bytes_), "free memory");
      bytes_ = nullptr;
      capacity_ = 0;
      check(allocate(&bytes_, size + step - size % step), "allocate memory");
      capacity_ = size + step - size % step;
    }
    return static_cast<char*>(bytes_);
  }

 private:
  void* bytes_ = nullptr;
  size_t capacity_ = 0;
};

class NcclLink final : public GpuLink {
 public:
  NcclLink(int rank_on_node, int ranks_on_node) {
    int devices = 0;
    if (const cudaError_t code = cudaGetDeviceCount(&devices); code != cudaSuccess || devices == 0) {
      throw std::runtime_error(std::string("--transport nccl needs a GPU, and CUDA finds none (") +
                               cudaGetErrorString(code) + "); use --transport mpi");
    }
    // A rank that sees one GPU has probably been given its own, as by srun --gpus-per-task=1.
    if (devices > 1 && ranks_on_node > devices) {
      throw std::runtime_error("--transport nccl needs a GPU for each rank, but a node has " +
                               std::to_string(ranks_on_node) + " ranks and " + std::to_string(devices) + " GPUs");
    }
    check(cudaSetDevice(rank_on_node % devices), "choose a GPU");
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
  }
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;
  ~NcclLink() override {
    // Nothing is under way after a good run. After a bad one, only this frees the stream.
    if (communicator_ != nullptr) ncclCommAbort(communicator_);
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  std::string make_id() override {
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id), "start");
    return {id.internal, sizeof(id.internal)};
  }

  void start_joining(const std::string& id_bytes, int rank, int ranks) override {
    ncclUniqueId id{};
    id_bytes.copy(id.internal, sizeof(id.internal));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check(ncclCommInitRankConfig(&communicator_, ranks, id, rank, &config), "join the other ranks");
  }

  char* pinned_buffer(int index, int64_t size) override { return pinned_.at(index).at_least(size); }

  void start_exchange(const char* from, std::span<const int64_t> sent, char* into,
                      std::span<const int64_t> received) override {
    const size_t sent_bytes = std::reduce(sent.begin(), sent.end());
    into_ = into;
    bytes_to_fetch_ = std::reduce(received.begin(), received.end());
    char* outgoing = outgoing_.at_least(sent_bytes);
    char* incoming = incoming_.at_least(bytes_to_fetch_);
    if (sent_bytes != 0)
      check(cudaMemcpyAsync(outgoing, from, sent_bytes, cudaMemcpyHostToDevice, stream_), "copy to the GPU");

    check(ncclGroupStart(), "start a group");
    ncclResult_t code = ncclSuccess;
    for (int peer = 0; peer < std::ssize(sent) && code == ncclSuccess; ++peer) {
      if (sent[peer] != 0) code = ncclSend(outgoing, sent[peer], ncclUint8, peer, communicator_, stream_);
      if (received[peer] != 0 && code == ncclSuccess)
        code = ncclRecv(incoming, received[peer], ncclUint8, peer, communicator_, stream_);
      outgoing += sent[peer];
      incoming += received[peer];
      if (code == ncclInProgress) code = ncclSuccess;
    }
    const ncclResult_t end_code = ncclGroupEnd();  // Even after a failure, or the group would stay open.
    check(code, "send or receive");
    check(end_code, "end a group");
  }

  bool poll() override {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state), "tell its state");
    check(state, "reach another rank");
    // Until then the group is not on the stream, and the copy back would overtake it.
    if (state == ncclInProgress) return false;
    if (bytes_to_fetch_ != 0) {
      check(cudaMemcpyAsync(into_, incoming_.at_least(0), bytes_to_fetch_, cudaMemcpyDeviceToHost, stream_),
            "copy from the GPU");
      bytes_to_fetch_ = 0;
    }
    const cudaError_t progress = cudaStreamQuery(stream_);
    if (progress == cudaErrorNotReady) return false;
    check(progress, "finish an exchange");
    // A kernel that gives up ends like any other, so the data is good only if there is still no error.
    check(ncclCommGetAsyncError(communicator_, &state), "tell its state");
    check(state, "reach another rank");
    return true;
  }

 private:
  std::array<Memory<cudaMallocHost, cudaFreeHost>, 4> pinned_;
  Memory<cudaMalloc, cudaFree> outgoing_;
  Memory<cudaMalloc, cudaFree> incoming_;
  cudaStream_t stream_ = nullptr;
  ncclComm_t communicator_ = nullptr;
  char* into_ = nullptr;
  size_t bytes_to_fetch_ = 0;
};

}  // namespace
}  // namespace reshard

extern "C" reshard::GpuLink* reshard_open_gpu_link_1(int rank_on_node, int ranks_on_node) {
  return new reshard::NcclLink(rank_on_node, ranks_on_node);
}
