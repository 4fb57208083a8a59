// Prints the GFLOP/s of float32 multiply-adds that all cores reach on operands in registers.
#include <omp.h>

#include <algorithm>
#include <cstdio>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Floats = float __attribute__((vector_size(kLanes * 4)));

int main() {
  constexpr int kChains = 12, kRepeats = 10'000'000, kRounds = 20;
  volatile float factor = 0.5F, sink = 0;
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const double start = omp_get_wtime();
#pragma omp parallel
    {
      Floats chains[kChains];
      for (int i = 0; i < kChains; ++i) chains[i] = Floats{} + factor * static_cast<float>(i);
      const Floats x = Floats{} + factor;
      for (int repeat = 0; repeat < kRepeats; ++repeat) {
#pragma GCC unroll 12
        for (Floats& chain : chains) chain = chain * x + x;
      }
      for (const Floats& chain : chains) sink = chain[0] + chain[kLanes - 1];
    }
    const double flops = 2. * kLanes * kChains * kRepeats * omp_get_max_threads();
    best = std::max(best, flops / (omp_get_wtime() - start) / 1e9);
  }
  std::printf("%.0f\n", sink > 0 ? best : 0);
}
