/// Preloaded into the program, it prints how often `malloc` was called.
#include <atomic>
#include <cstdio>

extern "C" void* __libc_malloc(std::size_t size);

namespace {

std::atomic<long> calls = 0;

[[gnu::destructor]] void report() { std::fprintf(stderr, "%ld\n", calls.load()); }

}  // namespace

extern "C" void* malloc(std::size_t size) noexcept {
  ++calls;
  return __libc_malloc(size);
}
