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
  if (code == ncclSuccess || code == ncclInProgress) return;
  const std::string cause = ncclGetLastError(nullptr);
  throw std::runtime_error(std::string("NCCL could not ") + action + ": " +
                           (cause.empty() ? ncclGetErrorString(code) : cause));
}

/// It is allocated once, since freeing waits for the GPU, which may in turn wait for a rank that has died.
template <cudaError_t (*allocate)(void**, size_t), cudaError_t (*release)(void*)>
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (bytes_ != nullptr) release(bytes_);
  }

  char* take(size_t size) {
    check(allocate(&bytes_, size), "allocate memory");
    return data();
  }
  [[nodiscard]] char* data() const { return static_cast<char*>(bytes_); }

 private:
  void* bytes_ = nullptr;
};

class NcclLink final : public GpuLink {
 public:
  explicit NcclLink(int rank_on_node) {
    int devices = 0;
    if (const cudaError_t code = cudaGetDeviceCount(&devices); code != cudaSuccess || devices == 0) {
      throw std::runtime_error(std::string("--transport nccl needs a GPU, and CUDA finds none (") +
                               cudaGetErrorString(code) + "); use --transport mpi");
    }
    device_ = rank_on_node % devices;
    sees_one_gpu_ = devices == 1;
    check(cudaSetDevice(device_), "choose a GPU");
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

  [[nodiscard]] std::string address_of_gpu() const override {
    std::array<char, 32> address{};
    check(cudaDeviceGetPCIBusId(address.data(), address.size(), device_), "name its GPU");
    return address.data();
  }
  [[nodiscard]] bool sees_one_gpu() const override { return sees_one_gpu_; }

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

  char* allocate(int64_t most_sent, int64_t most_received) override {
    outgoing_.take(most_sent);
    incoming_.take(most_received);
    return pinned_.take(2 * (most_sent + most_received));
  }

  void start_exchange(const char* from, std::span<const int64_t> sent, char* into,
                      std::span<const int64_t> received) override {
    const size_t sent_bytes = std::reduce(sent.begin(), sent.end());
    into_ = into;
    bytes_to_fetch_ = std::reduce(received.begin(), received.end());
    char* outgoing = outgoing_.data();
    char* incoming = incoming_.data();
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
      check(cudaMemcpyAsync(into_, incoming_.data(), bytes_to_fetch_, cudaMemcpyDeviceToHost, stream_),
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
  int device_ = 0;
  bool sees_one_gpu_ = false;
  Memory<cudaMallocHost, cudaFreeHost> pinned_;
  Memory<cudaMalloc, cudaFree> outgoing_;
  Memory<cudaMalloc, cudaFree> incoming_;
  cudaStream_t stream_ = nullptr;
  ncclComm_t communicator_ = nullptr;
  char* into_ = nullptr;
  size_t bytes_to_fetch_ = 0;
};

}  // namespace
}  // namespace reshard

extern "C" reshard::GpuLink* reshard_open_gpu_link_2(int rank_on_node) { return new reshard::NcclLink(rank_on_node); }
