#include <c10/util/accumulate.h>

#include "runtime/threads.h"
#include "runtime/workspace.h"

namespace firesteel {

void run(const ProductForm& form, Workspace& workspace) {
  auto* out = static_cast<float*>(workspace.write(form.out.value));
  const kernels::Product whole = {workspace.floats(form.left.value),
                                  form.left.row_stride,
                                  form.left.column_stride,
                                  workspace.floats(form.right.value),
                                  form.right.row_stride,
                                  form.right.column_stride,
                                  workspace.floats(form.bias),
                                  out,
                                  form.out.row_stride,
                                  form.m,
                                  form.n,
                                  form.k};
  const auto multiply = kernels::active().multiply;
  const int64_t matrices = c10::multiply_integers(form.batch);
  // Reading the right operand costs as much as a few rows of arithmetic.
  const int64_t work = matrices * (form.m + 4) * form.n * form.k / 4;

  // Threads share the columns, so that each reads its own weights, and rows only if those run out.
  constexpr int64_t kFewestRows = 24;
  const int64_t panels = divide_up(form.n, kernels::kProductPanel);
  const int64_t wanted =
      form.m < 2 * kFewestRows ? 1 : divide_up(at::get_num_threads(), matrices * panels);
  const int64_t block_rows =
      divide_up(form.m, std::clamp<int64_t>(form.m / kFewestRows, 1, wanted));
  const int64_t blocks = divide_up(form.m, block_rows);
  share_out(matrices * blocks * panels, work, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t matrix = begin / panels / blocks, row = begin / panels % blocks * block_rows;
      const int64_t count = std::min(end - begin, panels - begin % panels);
      const int64_t column = begin % panels * kernels::kProductPanel;
      kernels::Product part = whole;
      part.m = std::min(block_rows, form.m - row);
      part.n = std::min(count * kernels::kProductPanel, form.n - column);
      part.left += offset_at(matrix, form.batch, form.left.batch_strides) + row * part.left_m;
      part.right += offset_at(matrix, form.batch, form.right.batch_strides) + column * part.right_n;
      part.out += offset_at(matrix, form.batch, form.out.batch_strides) + row * part.out_m + column;
      if (part.bias != nullptr) part.bias += column;
      multiply(part);
      begin += count;
    }
  });
}

}  // namespace firesteel
