// The kernels of product forms.
#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>
#include <c10/util/accumulate.h>

#include "cpu/buffer.h"
#include "cpu/halves.h"
#include "cpu/kernels.h"
#include "cpu/matrix_units.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"
#include "cpu/trials.h"

namespace firesteel::cpu {
namespace {

template <typename Float>
bool blas_is_quicker() {
  static const bool is_quicker = [] {
    const PlainOps plain;
    constexpr int64_t kSide = kTimedSide * int64_t{sizeof(float)} / int64_t{sizeof(Float)};
    const auto dtype = c10::CppTypeToScalarType<Float>::value;
    const at::Tensor left = at::ones({kTimedRows, kSide}, dtype),
                     right = at::ones({kSide, kSide}, dtype);
    at::Tensor out = at::ones({kTimedRows, kSide}, dtype);
    const auto part_by_ours = [&](Part part) {
      const Float* rows = left.const_data_ptr<Float>() + part.row * kSide;
      const Float* columns = right.const_data_ptr<Float>() + part.column * kSide;
      Float* to = out.mutable_data_ptr<Float>() + part.row * kSide + part.column;
      if constexpr (std::is_same_v<Float, float>) {
        multiply_here(
            {rows, kSide, 1, columns, 1, kSide, to, kSide, part.rows, part.columns, kSide});
      } else {
        simd::active().multiply_wide(
            {rows, kSide, 1, columns, 1, kSide, to, kSide, part.rows, part.columns, kSide},
            product_scratch());
      }
    };
    return !keeps_up([&] { share_parts(kTimedRows, kSide, kSide, part_by_ours); },
                     [&] { at::mm_out(out, left, right.t()); });
  }();
  return is_quicker;
}

bool is_for_blas(const ProductForm& form) {
  const int64_t multiplications = form.m * form.n * form.k;
  if (form.out.dtype == c10::kDouble) {
    const bool idles = std::min(form.m, form.n) <= kMostWideRowsForDots &&
                       (form.left.column_stride != 1 || form.right.row_stride != 1);
    return idles ? multiplications > kMostThinWideWork
                 : multiplications > kMostWideWork && blas_is_quicker<double>();
  }
  if (is_half(form.out.dtype)) {
    return is_for_matrix_units(form.out.dtype, form.m, multiplications) &&
           !(can_drive_units(form.out.dtype) && units_keep_up(form));
  }
  return form.m >= kFewestRowsForBlas && std::min(form.n, form.k) >= kNarrowestForBlas &&
         form.right.dtype == c10::kFloat && blas_is_quicker<float>();
}

class ProductKernel : public Kernel {
 public:
  ProductKernel(const Graph& graph, ProductForm form)
      : form_(std::move(form)), epilogue_(Epilogue::of(graph, form_).value()) {
    form_.epilogue = {};
  }
  [[nodiscard]] std::string describe() const override {
    return c10::str(form_.m, 'x', form_.k, 'x', form_.n, " -> %", form_.out.value,
                    epilogue_.describe());
  }

 protected:
  // Where one matrix of the batch starts in each value, in elements.
  struct Offsets {
    int64_t left, right, out;
  };

  [[nodiscard]] Offsets offsets_of(int64_t index) const {
    return {offset_at(index, form_.batch, form_.left.batch_strides),
            offset_at(index, form_.batch, form_.right.batch_strides),
            offset_at(index, form_.batch, form_.out.batch_strides)};
  }

  // Calls compute(offsets, is_alone). A matrix that is alone may be shared among threads.
  template <typename Compute>
  void for_each_matrix(Compute compute) const {
    const int64_t matrices = c10::multiply_integers(form_.batch);
    const int64_t each = work_of(form_.m, form_.n, form_.k);
    if (matrices == 1 || (matrices < at::get_num_threads() && threads_for(each) > matrices)) {
      for (int64_t index = 0; index < matrices; ++index) compute(offsets_of(index), true);
      return;
    }
    share_out(matrices, matrices * each, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) compute(offsets_of(index), false);
    });
  }

  // Calls compute(offsets, part), with the offsets of the part's first row and column.
  template <typename Compute>
  void for_each_part(int64_t unit, Compute compute) const {
    for_each_matrix([&](Offsets at, bool is_alone) {
      const auto one = [&](Part part) {
        compute(Offsets{at.left + part.row * form_.left.row_stride,
                        at.right + part.column * form_.right.column_stride,
                        at.out + part.row * form_.out.row_stride + part.column},
                part);
      };
      return is_alone ? share_parts(form_.m, form_.n, form_.k, one, unit)
                      : one({0, form_.m, 0, form_.n});
    });
  }

  ProductForm form_;
  Epilogue epilogue_;
};

class Float32Product final : public ProductKernel {
 public:
  using ProductKernel::ProductKernel;

  void run(Workspace& workspace) const override {
    auto* out = static_cast<float*>(workspace.write(form_.out.value));
    simd::Product whole = {floats_of(workspace, form_.left.value),
                           form_.left.row_stride,
                           form_.left.column_stride,
                           workspace.read(form_.right.value),
                           form_.right.row_stride,
                           form_.right.column_stride,
                           out,
                           form_.out.row_stride,
                           form_.m,
                           form_.n,
                           form_.k,
                           epilogue_.bound_to(workspace)};
    whole.right_type = element_of(form_.right.dtype).value();
    if (form_.batch.empty()) {
      const at::Tensor packed = use_packed(whole, form_.right.value, workspace);
      return multiply(whole);
    }
    const auto moved = [&](Offsets at) {
      simd::Product one = whole;
      one.left += at.left;
      one.right = whole.right_at(at.right);
      one.out += at.out;
      return one;
    };
    if (!is_small()) {
      return for_each_matrix([&](Offsets at, bool is_alone) {
        return is_alone ? multiply(moved(at)) : multiply_here(moved(at));
      });
    }
    const int64_t matrices = c10::multiply_integers(form_.batch), run = form_.batch.back();
    share_out(matrices, matrices * (form_.m + 1) * form_.n * form_.k,
              [&](int64_t begin, int64_t end) {
                for (int64_t count = 0; begin < end; begin += count) {
                  count = std::min({end - begin, run - begin % run, kTileFloats});
                  simd::active().multiply_many(
                      moved(offsets_of(begin)),
                      {count, form_.left.batch_strides.back(), form_.right.batch_strides.back(),
                       form_.out.batch_strides.back()});
                }
              });
  }

 private:
  [[nodiscard]] bool is_small() const {
    const bool has_vectors = form_.right.column_stride == 1 && form_.n >= kCacheLineFloats / 2;
    return form_.right.dtype == c10::kFloat &&
           form_.m * form_.n * form_.k <=
               (has_vectors ? kMostWorkForSmall : kMostWorkForSmallNumbers);
  }
};

class Float64Product final : public ProductKernel {
 public:
  using ProductKernel::ProductKernel;

  void run(Workspace& workspace) const override {
    auto* out = static_cast<double*>(workspace.write(form_.out.value));
    const auto doubles = [&](ValueId value, int64_t offset) {
      return value == kNoValue ? nullptr
                               : static_cast<const double*>(workspace.read(value)) + offset;
    };
    const simd::RoutineSet& routines = simd::active();
    for_each_part(kCacheLineFloats, [&](Offsets at, Part part) {
      routines.multiply_wide(
          {doubles(form_.left.value, at.left), form_.left.row_stride, form_.left.column_stride,
           doubles(form_.right.value, at.right), form_.right.row_stride, form_.right.column_stride,
           out + at.out, form_.out.row_stride, part.rows, part.columns, form_.k,
           doubles(epilogue_.bias, part.column)},
          product_scratch());
      const simd::Tile tile = {reinterpret_cast<float*>(out + at.out), form_.out.row_stride};
      if (epilogue_.activation)
        routines.wide.routine(*epilogue_.activation, 0)(&tile, {}, part.rows, part.columns);
    });
  }
};

// The right operand, which holds the weights, is read as it lies. The left one is widened some rows
// at a time, and the sums are rounded a block at a time, so neither ever exists whole in float32.
class HalfProduct final : public ProductKernel {
 public:
  using ProductKernel::ProductKernel;

  void run(Workspace& workspace) const override {
    auto* out = static_cast<char*>(workspace.write(form_.out.value));
    // Asked at each run, because a backward may find oneDNN switched off.
    const bool has_units =
        form_.right.dtype == form_.out.dtype &&
        is_for_matrix_units(form_.out.dtype, form_.m, form_.m * form_.n * form_.k) &&
        can_drive_units(form_.out.dtype);
    for_each_part(has_units ? kUnitColumns : kCacheLineFloats, [&](Offsets at, Part part) {
      if (has_units) return run_on_units(workspace, at, out + at.out * kHalfBytes, part);
      const int64_t most =
          std::clamp(kMostWidenedFloats / form_.k, kFewestWidenedRows, kMostWidenedRows);
      const int64_t height = divide_up(part.rows, divide_up(part.rows, most));
      for (int64_t row = 0; row < part.rows; row += height) {
        run_rows(workspace, at.left + row * form_.left.row_stride, at.right,
                 out + (at.out + row * form_.out.row_stride) * kHalfBytes,
                 {0, std::min(height, part.rows - row), part.column, part.columns});
      }
    });
  }

 private:
  static const char* address_in(const Workspace& workspace, ValueId value, int64_t offset) {
    return static_cast<const char*>(workspace.read(value)) + offset * kHalfBytes;
  }

  void run_on_units(const Workspace& workspace, Offsets at, char* out, Part part) const {
    const MatrixView &left = form_.left, &right = form_.right;
    const Buffer bias(part.columns * int64_t{sizeof(float)});
    if (epilogue_.bias != kNoValue) {
      widen(form_.out.dtype, address_in(workspace, epilogue_.bias, part.column), 0, 1,
            {bias.floats(), 0}, 1, part.columns);
    }
    const simd::TileFunction add = simd::active().routine(simd::Routine::Add, 0);
    multiply_on_units({form_.out.dtype,
                       {address_in(workspace, left.value, at.left), left.row_stride,
                        left.column_stride, part.rows, form_.k},
                       {address_in(workspace, right.value, at.right), right.column_stride,
                        right.row_stride, part.columns, form_.k}},
                      [&](Part block, simd::Tile sums) {
                        const simd::Tile tiles[] = {sums, {bias.floats() + block.column, 0}};
                        if (epilogue_.bias != kNoValue)
                          add(tiles, {0, {0, 1}}, block.rows, block.columns);
                        narrower_.store(
                            sums,
                            out + (block.row * form_.out.row_stride + block.column) * kHalfBytes,
                            form_.out.row_stride, block.rows, block.columns);
                      });
  }

  void run_rows(const Workspace& workspace, int64_t left_offset, int64_t right_offset, char* out,
                Part part) const {
    const auto address = [&](ValueId value, int64_t offset) {
      return address_in(workspace, value, offset);
    };
    const c10::ScalarType dtype = form_.out.dtype;
    const int64_t m = part.rows, k = form_.k;
    const int64_t width =
        std::min(part.columns,
                 divide_up(kMostUnroundedFloats / m, simd::kProductPanel) * simd::kProductPanel);
    const Buffer floats((m * k + (m + 1) * width) * int64_t{sizeof(float)});
    float *left = floats.floats(), *sums = left + m * k, *bias = sums + m * width;

    simd::Product block = {
        left,  k, 1,     nullptr, form_.right.row_stride, form_.right.column_stride, sums,
        width, m, width, k};
    block.right_type = element_of(form_.right.dtype).value();
    // So few columns are widened whole, because the kernels for them take only float32.
    const Buffer few =
        Buffer::of_floats(part.columns < kFewestColumnsAsTheyLie ? part.columns * k : 0);
    const MatrixView& from = form_.left;
    if (from.row_stride == 1 && from.column_stride > 1) {
      widen(dtype, address(from.value, left_offset), from.column_stride, 1, {left, m}, k, m);
      block.left_m = 1;
      block.left_k = m;
    } else {
      widen(dtype, address(from.value, left_offset), from.row_stride, from.column_stride, {left, k},
            m, k);
    }
    for (int64_t column = 0; column < part.columns; column += width) {
      block.n = std::min(width, part.columns - column);
      block.right = address(form_.right.value, 0);
      block.right = block.right_at(right_offset + column * block.right_n);
      if (few.floats() != nullptr) {
        widen(form_.right.dtype, block.right, block.right_n, block.right_k, {few.floats(), k},
              block.n, k);
        block.right = few.floats();
        block.right_k = 1;
        block.right_n = k;
        block.right_type = simd::Element::Float32;
      }
      if (epilogue_.bias != kNoValue) {
        widen(dtype, address(epilogue_.bias, part.column + column), 0, 1, {bias, 0}, 1, block.n);
        block.epilogue.bias = bias;
      }
      multiply_here(block);
      narrower_.store({sums, width}, out + column * kHalfBytes, form_.out.row_stride, m, block.n);
    }
  }

  Narrower narrower_ = Narrower(form_.out.dtype, epilogue_.activation);
};

}  // namespace

bool has_kernel(const Graph& graph, const ProductForm& form) {
  if (form.scales != kNoValue) return has_four_bit_kernel(graph, form);
  if (form.out.dtype == c10::kDouble && form.right.dtype != c10::kDouble) return false;
  return !is_for_blas(form) && (form.n == 1 || form.out.column_stride == 1) &&
         Epilogue::of(graph, form);
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, ProductForm form) {
  if (form.scales != kNoValue) return four_bit_kernel_for(graph, std::move(form));
  if (form.out.dtype == c10::kFloat)
    return std::make_unique<Float32Product>(graph, std::move(form));
  if (is_half(form.out.dtype)) return std::make_unique<HalfProduct>(graph, std::move(form));
  return std::make_unique<Float64Product>(graph, std::move(form));
}

}  // namespace firesteel::cpu
