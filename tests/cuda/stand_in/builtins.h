// CUDA's built-ins, for the host's compiler. driver.cpp runs the threads.
struct Coordinates {
  unsigned x, y;
};
struct StandInThread {
  Coordinates thread, block, block_size, grid_size;
  void (*barrier)();
  unsigned long long (*shuffle)(unsigned long long value, unsigned lanes);
  void (*fail)();
};
#ifndef STAND_IN_DRIVER
extern "C" {
const StandInThread* stand_in_thread;
}

#define threadIdx (stand_in_thread->thread)
#define blockIdx (stand_in_thread->block)
#define blockDim (stand_in_thread->block_size)
#define gridDim (stand_in_thread->grid_size)

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ static inline
#define __launch_bounds__(threads, blocks)                   \
  stand_in_unused();                                         \
  extern "C" const unsigned stand_in_most_threads = threads; \
  extern "C" void
// Blocks run one after another.
#define __shared__ static
#define __builtin_assume(truth)
#define assert(truth) ((truth) ? (void)0 : stand_in_thread->fail())

inline void __syncthreads() { stand_in_thread->barrier(); }
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned lanes) {
  assert(mask == 0xffffffffu);
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = stand_in_thread->shuffle(bits, lanes);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __clz(unsigned x) { return x == 0 ? 32 : __builtin_clz(x); }
// On a device these two are an instruction each.
inline float __half_bits_to_float(unsigned short bits) {
  return __builtin_bit_cast(_Float16, bits);
}
inline unsigned short __float_to_half_bits(float x) {
  return __builtin_bit_cast(unsigned short, (_Float16)x);
}

namespace math {
#define STAND_IN_MATH(name)                                     \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
STAND_IN_MATH(fabs)
STAND_IN_MATH(sqrt)
STAND_IN_MATH(exp)
STAND_IN_MATH(log)
STAND_IN_MATH(tanh)
STAND_IN_MATH(erf)
STAND_IN_MATH(sin)
STAND_IN_MATH(cos)
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
}  // namespace math
using namespace math;
#endif
