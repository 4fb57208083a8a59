// Prints the GB/s at which all cores read memory that is far larger than the caches.
#include <omp.h>

#include <algorithm>
#include <cstdio>
#include <vector>

int main() {
  // Each thread follows several runs at once, as that is quicker than one.
  constexpr long kWords = 1L << 27, kRuns = 8, kLine = 8, kRounds = 15;
  const std::vector<long> words(kWords, 1);
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const double start = omp_get_wtime();
    long sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (long i = 0; i < kWords / kRuns; i += kLine) {
      for (long run = 0; run < kRuns; ++run) sum += words[run * (kWords / kRuns - 33 * kLine) + i];
    }
    best = std::max(
        best, static_cast<double>(sum * kLine * sizeof(long)) / (omp_get_wtime() - start) / 1e9);
  }
  std::printf("%.1f\n", best);
}
