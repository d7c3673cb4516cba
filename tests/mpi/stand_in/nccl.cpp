/// Stands in for the CUDA runtime and NCCL, over MPI and host memory. It tests our logic, and says nothing of NCCL.
///
/// It is as strict and as lazy as the real ones may be. Work waits until the stream is queried, and a group reaches the
/// stream only once the communicator has been polled. Messages match in order and must have equal counts, and each
/// pointer must be of the right kind.
///
/// $STAND_IN_FAULT is "KIND RANK". Once that rank has made three groups, its next fails in "send", "async" or "hang".
/// With "init" it fails to join.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>

namespace {

struct Message {
  char* bytes;
  int count;
  int peer;
  bool is_sent;
};

/// In flight, a message lies in memory that is never freed, since an abandoned one may still arrive.
struct Flight {
  Message message;
  std::vector<char>* copy;
  MPI_Request request = MPI_REQUEST_NULL;
  bool has_landed = false;
};

using Allocations = std::map<const char*, size_t>;

struct State {
  Allocations device;
  Allocations pinned;
  std::deque<std::function<bool()>> stream;
  std::vector<Message> group;
  std::deque<std::vector<char>> copies;
  bool is_in_group = false;
  int polls_left = 0;
  int groups = 0;
  int rank = 0;
  int ranks = 0;
  int tag = 0;
  ncclResult_t error = ncclSuccess;
};

State& state() {
  static auto* const one = new State;
  return *one;
}

bool has_fault(const std::string& kind) {
  const char* fault = std::getenv("STAND_IN_FAULT");
  return fault != nullptr && fault == kind + " " + std::to_string(state().rank) &&
         (kind == "init" || state().groups >= 3);
}

bool holds(const Allocations& allocations, const void* pointer, size_t size) {
  const auto* bytes = static_cast<const char*>(pointer);
  const auto after = allocations.upper_bound(bytes);
  return after != allocations.begin() && bytes + size <= std::prev(after)->first + std::prev(after)->second;
}

cudaError_t allocate(Allocations& allocations, void** pointer, size_t size) {
  *pointer = std::memset(std::malloc(size), 0xdd, size);
  allocations[static_cast<const char*>(*pointer)] = size;
  return cudaSuccess;
}

cudaError_t release(Allocations& allocations, void* pointer) {
  if (allocations.erase(static_cast<const char*>(pointer)) == 0) return cudaErrorInvalidValue;
  std::free(pointer);
  return cudaSuccess;
}

ncclResult_t post(const void* bytes, size_t count, int peer, bool is_sent) {
  if (has_fault("send")) return ncclSystemError;
  if (!state().is_in_group || state().polls_left != 0) return ncclInvalidUsage;
  if (!holds(state().device, bytes, count) || peer >= state().ranks) return ncclInvalidArgument;
  state().group.push_back({static_cast<char*>(const_cast<void*>(bytes)), static_cast<int>(count), peer, is_sent});
  return ncclSuccess;
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
Flight take_off(const Message& message) {
  // One spare byte shows a message that is too long.
  Flight flight{message, &state().copies.emplace_back(message.count + 1)};
  if (message.is_sent) {
    std::memcpy(flight.copy->data(), message.bytes, message.count);
    MPI_Isend(flight.copy->data(), message.count, MPI_BYTE, message.peer, state().tag, MPI_COMM_WORLD, &flight.request);
  } else {
    MPI_Irecv(flight.copy->data(), message.count + 1, MPI_BYTE, message.peer, state().tag, MPI_COMM_WORLD,
              &flight.request);
  }
  return flight;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

bool try_to_land(Flight& flight) {
  if (flight.has_landed) return true;
  int is_done = 0;
  MPI_Status status;
  MPI_Test(&flight.request, &is_done, &status);
  if (is_done == 0) return false;
  if (!flight.message.is_sent) {
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (count != flight.message.count) state().error = ncclInvalidUsage;
    std::memcpy(flight.message.bytes, flight.copy->data(), flight.message.count);
  }
  *flight.copy = std::vector<char>();
  return flight.has_landed = true;
}

void put_group_on_stream() {
  if (has_fault("async")) state().error = ncclRemoteError;
  state().stream.emplace_back([messages = std::move(state().group), flights = std::vector<Flight>()]() mutable {
    if (has_fault("hang") || has_fault("async")) return false;
    for (size_t i = flights.size(); i < messages.size(); ++i) flights.push_back(take_off(messages[i]));
    bool all = true;
    for (Flight& flight : flights) all = try_to_land(flight) && all;
    return all;
  });
  state().group.clear();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) {
  const char* devices = std::getenv("STAND_IN_GPUS");
  *count = devices == nullptr ? 8 : std::stoi(devices);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  int is_started = 0;
  int rank = 0;
  MPI_Initialized(&is_started);
  if (is_started != 0) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int devices = 0;
  cudaGetDeviceCount(&devices);
  return device == rank % devices ? cudaSuccess : cudaErrorInvalidDevice;
}

/// $STAND_IN_FIRST_GPU is the GPU that the rank sees as its first, as when Slurm has hidden others.
cudaError_t cudaDeviceGetPCIBusId(char* address, int size, int device) {
  const char* first = std::getenv("STAND_IN_FIRST_GPU");
  std::snprintf(address, size, "%d", device + (first == nullptr ? 0 : std::stoi(first)));
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t /*code*/) { return "the stand-in refuses"; }
cudaError_t cudaMalloc(void** pointer, size_t size) { return allocate(state().device, pointer, size); }
cudaError_t cudaMallocHost(void** pointer, size_t size) {
  return state().groups == 0 ? allocate(state().pinned, pointer, size) : cudaErrorNotPermitted;
}
cudaError_t cudaFree(void* pointer) { return release(state().device, pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(state().pinned, pointer); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* /*stream*/, unsigned /*flags*/) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaMemcpyAsync(void* into, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  const bool is_upward = kind == cudaMemcpyHostToDevice;
  if (!holds(state().device, is_upward ? into : from, size) || !holds(state().pinned, is_upward ? from : into, size))
    return cudaErrorInvalidValue;
  state().stream.emplace_back([=] { return std::memcpy(into, from, size) != nullptr; });
  return cudaSuccess;
}

/// One step for each query.
cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) {
  if (!state().stream.empty() && state().stream.front()()) state().stream.pop_front();
  return state().stream.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  while (cudaStreamQuery(stream) == cudaErrorNotReady) {
  }
  return cudaSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*code*/) { return "the stand-in refuses"; }
const char* ncclGetLastError(ncclComm_t /*communicator*/) {
  return std::getenv("STAND_IN_FAULT") != nullptr ? "an injected fault" : "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  std::snprintf(id->internal, sizeof(id->internal), "%d", ++made);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return ncclInvalidUsage;
  *communicator = reinterpret_cast<ncclComm_t>(&state());
  state().rank = rank;
  state().ranks = ranks;
  state().tag = std::stoi(id.internal);
  state().groups = 0;
  state().polls_left = 2;
  state().error = has_fault("init") ? ncclSystemError : ncclSuccess;
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t /*communicator*/) {
  state().stream.clear();
  state().group.clear();
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*communicator*/, ncclResult_t* found) {
  if (state().polls_left == 1) put_group_on_stream();
  if (state().polls_left != 0) --state().polls_left;
  *found = state().polls_left != 0 ? ncclInProgress : state().error;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  state().is_in_group = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  state().is_in_group = false;
  state().polls_left = 2;
  ++state().groups;
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t /*type*/, int peer, ncclComm_t /*communicator*/,
                      cudaStream_t /*stream*/) {
  return post(from, count, peer, true);
}

ncclResult_t ncclRecv(void* into, size_t count, ncclDataType_t /*type*/, int peer, ncclComm_t /*communicator*/,
                      cudaStream_t /*stream*/) {
  return post(into, count, peer, false);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
