// Every generated kernel starts with this. It includes nothing, which keeps NVRTC quick.
using Byte = unsigned char;
using Long = long long;
struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

// A kernel's one parameter is an array of these.
union Word {
  void* pointer;
  unsigned long long integer;
  float single;
  double real;
};

// The adjacent elements that one thread has. Their alignment makes a copy one instruction.
template <typename T, int W>
struct alignas(sizeof(T) * W < 16 ? sizeof(T) * W : 16) Pack {
  T at[W];
};

#define INLINE __device__ __forceinline__
#define EACH _Pragma("unroll") for (int k = 0; k < W; ++k)
#define MINUS_INFINITY __uint_as_float(0xff800000u)

template <typename T>
INLINE T* memory(Word word) {
  __builtin_assume(__isGlobal(word.pointer));
  return (T*)word.pointer;
}

// Conversions, which round as torch's do.

#ifdef __CUDA_ARCH__
INLINE float __half_bits_to_float(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
INLINE unsigned short __float_to_half_bits(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

template <typename T>
INLINE T widened(T x) {
  return x;
}
INLINE float widened(Half x) { return __half_bits_to_float(x.bits); }
INLINE float widened(BFloat16 x) { return __uint_as_float((unsigned)x.bits << 16); }

template <typename T, typename From>
INLINE void narrow(T& to, From x) {
  to = (T)x;
}
template <typename From>
INLINE void narrow(Half& to, From x) {
  to.bits = __float_to_half_bits((float)x);
}
template <typename From>
INLINE void narrow(BFloat16& to, From wide) {
  const float x = (float)wide;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
  const unsigned bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// The primitives, by their names in ops/primitives.h. Each is given the type of its result.

template <typename T, typename From>
INLINE T Cast(From x) {
  T result;
  narrow(result, widened(x));
  return result;
}

#define UNARY(name, formula) \
  template <typename T>      \
  INLINE T name(T x) {       \
    return formula;          \
  }
#define BINARY(name, formula)          \
  template <typename T, typename From> \
  INLINE T name(From x, From y) {      \
    return formula;                    \
  }
// clang-format off
UNARY(Copy, x)
UNARY(Neg, -x)
UNARY(Abs, fabs(x))
UNARY(Relu, x != x || x > 0 ? x : 0)
UNARY(Sqrt, sqrt(x))
UNARY(Rsqrt, rsqrt(x))
UNARY(Exp, exp(x))
UNARY(Log, log(x))
UNARY(Tanh, tanh(x))
UNARY(Sigmoid, 1 / (1 + exp(-x)))
UNARY(Silu, x / (1 + exp(-x)))
UNARY(Erf, erf(x))
UNARY(Gelu, x * T(0.5) * (1 + erf(x * T(0.70710678118654752440))))
UNARY(GeluTanh, T(0.5) * x * (1 + tanh(T(0.79788456080286535588) * (x + T(0.044715) * (x * x * x)))))
UNARY(Sin, sin(x))
UNARY(Cos, cos(x))
UNARY(Cube, x * x * x)
UNARY(Not, !x)
BINARY(Add, x + y)
BINARY(Sub, x - y)
BINARY(Mul, x * y)
BINARY(Div, x / y)
BINARY(Max, x != x || x > y ? x : y)
BINARY(Min, x != x || x < y ? x : y)
BINARY(Equal, x == y)
BINARY(NotEqual, x != y)
BINARY(Less, x < y)
BINARY(LessEqual, x <= y)
BINARY(And, x && y)
BINARY(Or, x || y)
BINARY(Xor, x != y)
// clang-format on

template <typename T>
INLINE T Clamp(T x, T low, T high) {
  return Min<T>(high, Max<T>(low, x));
}
template <typename T>
INLINE T Select(bool condition, T x, T y) {
  return condition ? x : y;
}

// Positions.

// As in torch's own kernels, a bad index stops the device.
INLINE Long checked(Long index, Word bound) {
  assert((unsigned long long)index < bound.integer && "index out of bounds");
  return index;
}

// Takes the innermost coordinate off a position. In 32 bits the word also has the multiplier that
// stands for a division by the size.
INLINE unsigned split(unsigned& position, Word word) {
  const unsigned size = (unsigned)word.integer, multiplier = (unsigned)(word.integer >> 32);
  const unsigned whole = position;
  position = (__umulhi(whole, multiplier) + whole) >> (32 - __clz(size - 1));
  return whole - position * size;
}
INLINE Long split(Long& position, Word word) {
  const Long whole = position;
  position = whole / (Long)word.integer;
  return whole - position * (Long)word.integer;
}

// One of the jobs that share a launch. The words start with their number, and then each has one
// with its first block, its kind and where its own words are.
struct Job {
  const Word* words;
  unsigned kind, block;
};
INLINE Job job_of_block(const Word* words) {
  unsigned low = 1, high = (unsigned)words[0].integer;
  while (low < high) {
    const unsigned middle = (low + high + 1) / 2;
    if ((unsigned)words[middle].integer <= blockIdx.x) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  const unsigned long long entry = words[low].integer;
  return {words + (entry >> 48), (unsigned)(entry >> 32) & 0xffff, blockIdx.x - (unsigned)entry};
}

// Reductions. All threads of a block take part in each.

template <bool IsMax, typename T>
INLINE T combined(T x, T y) {
  return IsMax ? Max<T>(x, y) : x + y;
}

// Over threadIdx.x, for each thread. Teams of more than a warp have a block to themselves.
template <bool IsMax, typename T>
INLINE T across_team(T x) {
  for (unsigned step = (blockDim.x < 32 ? blockDim.x : 32) / 2; step > 0; step /= 2)
    x = combined<IsMax>(x, __shfl_xor_sync(0xffffffffu, x, step));
  if (blockDim.x <= 32) return x;
  __shared__ T of_warp[32];
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();
  x = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) x = combined<IsMax>(x, of_warp[warp]);
  return x;
}

// Sums over threadIdx.y, for the threads in which that is 0.
template <typename T, int W>
INLINE void down_block(Pack<T, W>& sums) {
  __shared__ T lower[W][128];
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    const unsigned place = (threadIdx.y & (half - 1)) * blockDim.x + threadIdx.x;
    __syncthreads();
    if (threadIdx.y >= half && threadIdx.y < 2 * half) EACH lower[k][place] = sums.at[k];
    __syncthreads();
    if (threadIdx.y < half) EACH sums.at[k] += lower[k][place];
  }
}
