// Adds up the shares that other kernels have left of their sums, always in the same order.
// cuda/sums.cpp writes the words.
enum { kShares, kResult, kFactor, kType, kResults, kTerms, kAcross, kKeptRank, kSummedRank, kDims };
enum { kFloat, kHalf, kBFloat16, kDouble };

template <typename T>
INLINE void finish(Job job) {
  const Word* a = job.words;
  const unsigned across = (unsigned)a[kAcross].integer, slices = blockDim.x / across;
  const Word* dim = a + kDims;
  Long position = (Long)job.block * across + threadIdx.x % across, from = 0, to = 0;
  const bool is_live = position < (Long)a[kResults].integer;
  for (unsigned kept = 0; kept < a[kKeptRank].integer; ++kept, dim += 3) {
    const Long coordinate = split(position, dim[0]);
    from += coordinate * dim[1].integer;
    to += coordinate * dim[2].integer;
  }
  const T* shares = memory<T>(a[kShares]) + from;
  const Long terms = is_live ? a[kTerms].integer : 0;
  const unsigned inner_rank = (unsigned)a[kSummedRank].integer - 1;
  T total = 0;
#pragma unroll 4
  for (Long term = threadIdx.x / across; term < terms; term += slices) {
    Long rest = term, offset = 0;
    for (unsigned i = 0; i < inner_rank; ++i)
      offset += split(rest, dim[2 * i]) * dim[2 * i + 1].integer;
    total += shares[offset + rest * dim[2 * inner_rank + 1].integer];
  }
  __shared__ T totals[256];
  totals[threadIdx.x] = total;
  for (unsigned half = blockDim.x / 2; half >= across; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) totals[threadIdx.x] += totals[threadIdx.x + half];
  }
  if (!is_live || threadIdx.x >= across) return;
  total = totals[threadIdx.x] * (T)a[kFactor].real;
  switch (a[kType].integer) {
    case kHalf: memory<Half>(a[kResult])[to] = Cast<Half>(total); break;
    case kBFloat16: memory<BFloat16>(a[kResult])[to] = Cast<BFloat16>(total); break;
    default: memory<T>(a[kResult])[to] = total;
  }
}

INLINE void finish(Job job) {
  job.words[kType].integer == kDouble ? finish<double>(job) : finish<float>(job);
}
