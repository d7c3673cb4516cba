#include "kernels/isa.hpp"

#include <array>

namespace reshard {
namespace {

size_t count_supported() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return 3;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 2;
#endif
  return 1;
}

}  // namespace

std::span<const Isa> supported_isas() {
  static constexpr std::array all{Isa::baseline, Isa::avx2, Isa::avx512};
  static const size_t count = count_supported();
  return std::span(all).first(count);
}

}  // namespace reshard
