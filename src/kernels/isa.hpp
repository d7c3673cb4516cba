/// Compiles a loop once for each instruction set, and picks one at run time.
///
/// A kernel is a generic lambda that takes the width of a vector register. It is written for the vectoriser or with the
/// compiler's own vector types, so one source serves SSE2, AVX2, AVX-512 and NEON, and all give the same bytes.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

namespace reshard {

/// The baseline is SSE2 on x86-64 and NEON on AArch64, which all such processors have.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

/// Those that this processor runs, the widest last.
[[nodiscard]] std::span<const Isa> supported_isas();
[[nodiscard]] inline Isa best_isa() { return supported_isas().back(); }

template <int bytes>
using VectorBytes = std::integral_constant<int, bytes>;

#ifdef __x86_64__
template <class Kernel>
[[gnu::flatten, gnu::target("avx2,fma")]] void run_with_avx2(const Kernel& kernel) {
  kernel(VectorBytes<32>());
}

template <class Kernel>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma")]] void run_with_avx512(const Kernel& kernel) {
  kernel(VectorBytes<64>());
}
#endif

template <class Kernel>
[[gnu::flatten]] void run_with([[maybe_unused]] Isa isa, const Kernel& kernel) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return run_with_avx512(kernel);
  if (isa == Isa::avx2) return run_with_avx2(kernel);
#endif
  kernel(VectorBytes<16>());
}

}  // namespace reshard
