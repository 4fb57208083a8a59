#include "cpu/matrix_units.h"

#include <ATen/Context.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>
#include <c10/util/ScopeExit.h>

#include <bit>
#include <map>
#include <mutex>

#include "cpu/buffer.h"
#include "cpu/halves.h"
#include "cpu/threads.h"
#include "cpu/trials.h"

namespace firesteel::cpu {
namespace {

namespace blas = at::native::cpublas;
using simd::kPairsBlock;

int64_t padded(int64_t count) { return divide_up(count, kPairsBlock) * kPairsBlock; }

simd::Lines part_of(simd::Lines lines, int64_t first, int64_t count, int64_t start, int64_t depth) {
  lines.data = static_cast<const char*>(lines.data) +
               (first * lines.line_stride + start * lines.depth_stride) * kHalfBytes;
  lines.count = count;
  lines.depth = std::min(depth, lines.depth - start);
  return lines;
}

// Some rows of the result, a block of columns at a time. The right operand is packed as it is
// needed. The left one is read where it lies, as far as the instructions can do that.
class RowBlock {
 public:
  explicit RowBlock(const UnitProduct& product) : p_(product) {
    const int64_t k = p_.left.depth, rows = padded(p_.left.count);
    const bool lies_well = p_.left.depth_stride == 1 && p_.left.line_stride >= k;
    in_place_ = lies_well ? k / kPairsBlock * kPairsBlock : 0;
    const int64_t copied = padded(k) - in_place_, pitch = copied / 2 + kCacheLineFloats;
    is_one_pass_ = padded(k) <= kDeepestUnitBlock && (in_place_ == 0 || copied == 0);
    const int64_t sums = (is_one_pass_ ? kUnitRows : rows) * kUnitBlockColumns;
    memory_.emplace((kPackedWords + sums + rows * pitch) * int64_t{sizeof(float)});
    copy_ = {memory_->floats() + kPackedWords + sums, true, pitch, rows, copied};
    simd::active().pair_up(part_of(p_.left, 0, p_.left.count, in_place_, copied), copy_);
  }

  void run(int64_t column, c10::function_ref<void(Part, simd::Tile)> finish) const {
    const int64_t m = p_.left.count, end = padded(p_.left.depth);
    const int64_t width = std::min(kUnitBlockColumns, p_.right.count - column);
    for (int64_t start = 0, depth = 0; start < end; start += depth) {
      depth = std::min(kDeepestUnitBlock, (start < in_place_ ? in_place_ : end) - start);
      const auto panel = [&](int64_t j) {
        return simd::Pairs{memory_->floats() + j * depth / 2, false, kUnitColumns,
                           padded(std::min(kUnitColumns, width - j)), depth};
      };
      for (int64_t j = 0; j < width; j += kUnitColumns) {
        simd::active().pair_up(
            part_of(p_.right, column + j, std::min(kUnitColumns, width - j), start, depth),
            panel(j));
      }
      for (int64_t row = 0; row < m; row += kUnitRows) {
        const int64_t rows = std::min(kUnitRows, m - row);
        float* sums =
            memory_->floats() + kPackedWords + (is_one_pass_ ? 0 : row * kUnitBlockColumns);
        for (int64_t j = 0; j < width; j += kUnitColumns)
          multiply(strip(row, rows, start, depth), panel(j), sums + j, start > 0);
        if (start + depth == end) finish({row, rows, column, width}, {sums, kUnitBlockColumns});
      }
    }
  }

 private:
  static constexpr int64_t kPackedWords = kDeepestUnitBlock / 2 * kUnitBlockColumns;

  [[nodiscard]] simd::Lines strip(int64_t row, int64_t rows, int64_t start, int64_t depth) const {
    if (start < in_place_) return part_of(p_.left, row, rows, start, depth);
    return part_of({copy_.data, 2 * copy_.pitch, 1, copy_.count, copy_.depth}, row, rows,
                   start - in_place_, depth);
  }

  void multiply(const simd::Lines& left, const simd::Pairs& right, float* sums, bool adds) const {
    const auto in = [&]<typename Half>(Half /*type*/) {
      blas::brgemm(left.count, right.count, right.depth, left.line_stride, right.pitch,
                   kUnitBlockColumns, adds, static_cast<const Half*>(left.data),
                   reinterpret_cast<const Half*>(right.data), sums, /*is_vnni=*/true);
    };
    p_.dtype == c10::kHalf ? in(c10::Half()) : in(c10::BFloat16());
  }

  UnitProduct p_;
  int64_t in_place_ = 0;  // The values of k before those that are copied.
  bool is_one_pass_ = false;
  std::optional<Buffer> memory_;  // The packed block, the sums, and the copy.
  simd::Pairs copy_ = {};
};

at::Tensor product_on_units(const at::Tensor& left, const at::Tensor& right) {
  const at::Tensor out = left.new_empty({left.size(0), right.size(1)});
  const int64_t k = left.size(1), n = out.size(1);
  const simd::Lines rows = {left.const_data_ptr(), left.stride(0), left.stride(1), 0, k},
                    columns = {right.const_data_ptr(), right.stride(1), right.stride(0), 0, k};
  const Narrower narrower(out.scalar_type());
  auto* first = static_cast<char*>(out.data_ptr());
  share_parts(
      out.size(0), n, k,
      [&](Part part) {
        multiply_on_units(
            {out.scalar_type(), part_of(rows, part.row, part.rows, 0, k),
             part_of(columns, part.column, part.columns, 0, k)},
            [&](Part block, simd::Tile sums) {
              const int64_t at = (part.row + block.row) * n + part.column + block.column;
              narrower.store(sums, first + at * kHalfBytes, n, block.rows, block.columns);
            });
      },
      kUnitColumns);
  return out;
}

// Small integers, whose products and sums are exact in any order.
bool gives_known_product(c10::ScalarType dtype) {
  const PlainOps plain;
  const auto matrix = [&](int64_t rows, int64_t columns, int64_t period) {
    return at::arange(rows * columns).remainder(period).sub(1).view({rows, columns}).to(dtype);
  };
  const at::Tensor left = matrix(19, 71, 3), right = matrix(71, 73, 5);
  try {
    return product_on_units(left, right)
        .equal(left.to(c10::kFloat).mm(right.to(c10::kFloat)).to(dtype));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

bool is_for_matrix_units(c10::ScalarType dtype, int64_t rows, int64_t multiplications) {
  // FIRESTEEL_ISA asks for a set of our own routines.
  if (!is_half(dtype) || rows <= kMostRowsForDots || multiplications < kLeastWorkForMatrixUnits ||
      &simd::active() != simd::available().front() || !at::globalContext().userEnabledMkldnn())
    return false;
#if defined(__x86_64__)
  if (dtype == c10::kBFloat16 && __builtin_cpu_supports("avx512bf16")) return true;
#endif
  return blas::could_pack(dtype);
}

bool can_drive_units(c10::ScalarType dtype) {
  if (dtype == c10::kHalf) {
    static const bool in_float16 = gives_known_product(dtype);
    return in_float16;
  }
  static const bool in_bfloat16 = gives_known_product(dtype);
  return in_bfloat16;
}

bool units_keep_up(const ProductForm& form) {
  const auto sample = [](int64_t size) {
    return std::min(static_cast<int64_t>(std::bit_ceil<uint64_t>(size)), kLargestTimedSide);
  };
  const c10::ScalarType dtype = form.out.dtype;
  const int64_t m = sample(form.m), n = sample(form.n), k = sample(form.k);
  const bool left_by_rows = form.left.column_stride == 1,
             right_by_rows = form.right.column_stride == 1;
  const auto shape = std::tuple(dtype, m, n, k, left_by_rows, right_by_rows);
  static auto& known = *new std::map<std::remove_const_t<decltype(shape)>, bool>();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(shape); found != known.end()) return found->second;
  const PlainOps plain;
  const auto matrix = [&](int64_t rows, int64_t columns, bool by_rows) {
    return by_rows ? at::ones({rows, columns}, dtype) : at::ones({columns, rows}, dtype).t();
  };
  const at::Tensor left = matrix(m, k, left_by_rows), right = matrix(k, n, right_by_rows);
  return known[shape] =
             keeps_up([&] { product_on_units(left, right); }, [&] { at::mm(left, right); });
}

void multiply_on_units(const UnitProduct& product,
                       c10::function_ref<void(Part, simd::Tile)> finish) {
  const auto release = c10::make_scope_exit([] { blas::brgemm_release(); });
  const int64_t m = product.left.count, k = product.left.depth;
  const int64_t most = product.left.depth_stride == 1
                           ? kMostUnitBlockRows
                           : std::clamp(kMostCopiedHalves / k, kUnitRows, kMostUnitBlockRows);
  const int64_t height = padded(divide_up(m, divide_up(m, most)));
  for (int64_t row = 0; row < m; row += height) {
    const RowBlock block({product.dtype,
                          part_of(product.left, row, std::min(height, m - row), 0, k),
                          product.right});
    for (int64_t column = 0; column < product.right.count; column += kUnitBlockColumns) {
      block.run(column, [&](Part part, simd::Tile sums) {
        finish({row + part.row, part.rows, part.column, part.columns}, sums);
      });
    }
  }
}

}  // namespace firesteel::cpu
