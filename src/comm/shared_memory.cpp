#include "comm/shared_memory.hpp"

#include <algorithm>
#include <filesystem>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/process.hpp"

namespace reshard {
namespace {

/// The name proves that the path leads to the other rank, whose process may have another number here.
std::shared_ptr<char> map_memory(const std::string& path, const std::string& name, size_t bytes) {
  std::error_code ignored;
  if (!std::filesystem::read_symlink(path, ignored).string().starts_with("/memfd:" + name)) return nullptr;
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  ::close(descriptor);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<char*>(memory), [bytes](char* mapped) { ::munmap(mapped, bytes); }};
}

/// The limit on files holds for this memory too, and passing it is a signal.
bool is_within_file_limit(std::int64_t bytes) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(bytes) <= limit.rlim_cur;
}

}  // namespace

std::vector<std::shared_ptr<char>> share_memory(Group& group, std::int64_t bytes) {
  const std::string name = "reshard-" + random_token();
  const int descriptor = ::memfd_create(name.c_str(), MFD_CLOEXEC);
  const auto close = [](const int* open) { ::close(*open); };
  const std::unique_ptr<const int, decltype(close)> closer(descriptor < 0 ? nullptr : &descriptor, close);
  const bool is_made = descriptor >= 0 && is_within_file_limit(bytes) && ::ftruncate(descriptor, bytes) == 0;
  const std::string path = is_made ? fmt::format("/proc/{}/fd/{}", process_id(), descriptor) : "";

  std::vector<std::shared_ptr<char>> by_rank;
  for (const std::vector<std::string>& offer : gather(group, std::vector{path, name}))
    by_rank.push_back(map_memory(offer[0], offer[1], static_cast<size_t>(bytes)));
  std::int64_t failures = std::ranges::count(by_rank, nullptr);
  group.sum({&failures, 1});
  if (failures != 0) by_rank.clear();
  return by_rank;
}

}  // namespace reshard
