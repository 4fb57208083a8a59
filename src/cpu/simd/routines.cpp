#include "cpu/simd/routines.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/tuning.h"

namespace firesteel::simd {

// clang-format off
namespace avx512 { extern const RoutineSet kRoutines; }
namespace avx2 { extern const RoutineSet kRoutines; }
namespace neon { extern const RoutineSet kRoutines; }
namespace portable { extern const RoutineSet kRoutines; }
// clang-format on

namespace {

std::vector<const RoutineSet*> detect() {
  std::vector<const RoutineSet*> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512::kRoutines);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {  // Each of those has F16C.
    sets.push_back(&avx2::kRoutines);
  }
#elif defined(__aarch64__)
  sets.push_back(&neon::kRoutines);
#endif
  sets.push_back(&portable::kRoutines);
  return sets;
}

const RoutineSet& choose() {
  const char* wanted = std::getenv("FIRESTEEL_ISA");
  if (wanted == nullptr || *wanted == '\0') return *available().front();
  std::string names;
  for (const RoutineSet* set : available()) {
    if (std::string(wanted) == set->name) return *set;
    names += (names.empty() ? "" : ", ") + std::string(set->name);
  }
  throw std::invalid_argument("FIRESTEEL_ISA must be one of " + names +
                              " on this processor, got '" + wanted + "'");
}

}  // namespace

const PrimitiveInfo& info(Routine kind) {
  static constexpr PrimitiveInfo kTable[] = {FIRESTEEL_POINTWISE_ROUTINES(FIRESTEEL_DESCRIBE)
                                                 FIRESTEEL_ROW_PRIMITIVES(FIRESTEEL_DESCRIBE)};
  return kTable[static_cast<int>(kind)];
}

std::span<const RoutineSet* const> available() {
  static const std::vector<const RoutineSet*> sets = detect();
  return sets;
}

int64_t block_floats() {
#if defined(_SC_LEVEL2_CACHE_SIZE)
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr int64_t bytes = 0;
#endif
  return std::clamp(bytes / cpu::kCacheBytesPerBlockFloat, cpu::kFewestBlockFloats,
                    cpu::kMostBlockFloats);
}

const RoutineSet& active() {
  static const RoutineSet& set = choose();
  return set;
}

}  // namespace firesteel::simd
