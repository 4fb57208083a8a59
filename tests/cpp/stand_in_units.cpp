// Takes the place of torch's `brgemm` in the tests' program, so that they run on any processor. It
// reads the right operand in pairs of k, as oneDNN documents. It is no hardware, and slow.
#include <ATen/native/CPUBlas.h>

namespace at::native::cpublas {
namespace {

template <typename Half>
void multiply(int64_t m, int64_t n, int64_t k, int64_t left_pitch, int64_t right_pitch,
              int64_t out_pitch, bool adds, const Half* left, const Half* right, float* out) {
  TORCH_CHECK(k % 2 == 0 && left_pitch >= k && right_pitch >= n && out_pitch >= n);
  for (int64_t i = 0; i < m; ++i, left += left_pitch, out += out_pitch) {
    if (!adds) std::fill_n(out, n, 0.F);
    for (int64_t at = 0; at < k; ++at) {
      const float x = left[at];
      const Half* row = right + at / 2 * 2 * right_pitch + at % 2;
      for (int64_t j = 0; j < n; ++j) out[j] += x * static_cast<float>(row[2 * j]);
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void brgemm(int64_t m, int64_t n, int64_t k, int64_t left_pitch, int64_t right_pitch,
            int64_t out_pitch, bool adds, const at::BFloat16* left, const at::BFloat16* right,
            float* out, bool /*is_vnni*/) {
  multiply(m, n, k, left_pitch, right_pitch, out_pitch, adds, left, right, out);
}

void brgemm(int64_t m, int64_t n, int64_t k, int64_t left_pitch, int64_t right_pitch,
            int64_t out_pitch, bool adds, const at::Half* left, const at::Half* right, float* out,
            bool /*is_vnni*/) {
  multiply(m, n, k, left_pitch, right_pitch, out_pitch, adds, left, right, out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

void brgemm_release(bool /*is_vnni*/) {}

bool could_pack(ScalarType /*dt_in*/) { return true; }

}  // namespace at::native::cpublas
