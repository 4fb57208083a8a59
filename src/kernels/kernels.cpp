#include "kernels/kernels.h"

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace firesteel::kernels {

// clang-format off
namespace avx512 { extern const KernelSet kKernels; }
namespace avx2 { extern const KernelSet kKernels; }
namespace neon { extern const KernelSet kKernels; }
namespace portable { extern const KernelSet kKernels; }
// clang-format on

namespace {

std::vector<const KernelSet*> detect() {
  std::vector<const KernelSet*> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512::kKernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back(&avx2::kKernels);
  }
#elif defined(__aarch64__)
  sets.push_back(&neon::kKernels);
#endif
  sets.push_back(&portable::kKernels);
  return sets;
}

const KernelSet& choose() {
  const char* wanted = std::getenv("FIRESTEEL_ISA");
  if (wanted == nullptr || *wanted == '\0') return *available().front();
  std::string names;
  for (const KernelSet* set : available()) {
    if (std::string(wanted) == set->name) return *set;
    names += (names.empty() ? "" : ", ") + std::string(set->name);
  }
  throw std::invalid_argument("FIRESTEEL_ISA must be one of " + names +
                              " on this processor, got '" + wanted + "'");
}

}  // namespace

const StepInfo& info(StepKind kind) {
#define FIRESTEEL_POINTWISE(name, arity) {#name, arity, false, false},
#define FIRESTEEL_ROW(name, arity, reduces) {#name, arity, true, reduces},
  static constexpr StepInfo kTable[] = {FIRESTEEL_POINTWISE_STEPS(FIRESTEEL_POINTWISE)
                                            FIRESTEEL_ROW_STEPS(FIRESTEEL_ROW)};
#undef FIRESTEEL_POINTWISE
#undef FIRESTEEL_ROW
  return kTable[static_cast<int>(kind)];
}

std::span<const KernelSet* const> available() {
  static const std::vector<const KernelSet*> sets = detect();
  return sets;
}

const KernelSet& active() {
  static const KernelSet& set = choose();
  return set;
}

}  // namespace firesteel::kernels
