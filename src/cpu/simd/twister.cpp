// MT19937, a whole state at a time. The compiler vectorises.
#include "cpu/simd/families.h"
#include "cpu/simd/vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

constexpr int kWords = 624, kMiddle = 397;

FIRESTEEL_INLINE uint32_t mixed(uint32_t word, uint32_t next) {
  return (((word & 0x8000'0000) | (next & 0x7FFF'FFFF)) >> 1) ^ (-(next & 1) & 0x9908'B0DF);
}

FIRESTEEL_INLINE uint32_t tempered(uint32_t word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9D2C'5680;
  word ^= word << 15 & 0xEFC6'0000;
  return word ^ word >> 18;
}

}  // namespace

void twist(uint32_t* state) {
  for (int i = 0; i < kWords - kMiddle; ++i)
    state[i] = state[i + kMiddle] ^ mixed(state[i], state[i + 1]);
  for (int i = kWords - kMiddle; i < kWords - 1; ++i)
    state[i] = state[i + kMiddle - kWords] ^ mixed(state[i], state[i + 1]);
  state[kWords - 1] = state[kMiddle - 1] ^ mixed(state[kWords - 1], state[0]);
}

void are_below(const uint32_t* __restrict words, uint64_t bound, bool* __restrict out,
               int64_t count) {
  const auto high = static_cast<uint32_t>(bound >> 32), low = static_cast<uint32_t>(bound);
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t first = tempered(words[2 * i]) & 0x1F'FFFF;
    out[i] = first < high + (tempered(words[2 * i + 1]) < low ? 1U : 0U);
  }
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
