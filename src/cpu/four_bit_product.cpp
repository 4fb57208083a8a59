// Products with weights of four bits, as torchao stores them for the CPU.
#include <ATen/ops/_convert_weight_to_int4pack_for_cpu.h>
#include <ATen/ops/arange.h>

#include "cpu/buffer.h"
#include "cpu/halves.h"
#include "cpu/kernels.h"
#include "cpu/multiply.h"
#include "cpu/threads.h"
#include "cpu/trials.h"

namespace firesteel::cpu {
namespace {

// torch packs blocks of columns, whose width depends on the processor. 0 for an order that we do
// not know.
int64_t block_columns() {
  static const int64_t found = [] {
    const PlainOps plain;
    constexpr int64_t kColumns = 128, kDepth = 32;
    const at::Tensor bits = at::arange(kColumns * kDepth, c10::kInt)
                                .square()
                                .remainder(251)
                                .remainder(16)
                                .view({kColumns, kDepth});
    const at::Tensor packed = at::_convert_weight_to_int4pack_for_cpu(bits, 1).flatten();
    for (const int64_t half : {16, 32}) {
      const at::Tensor blocks = bits.view({-1, 2, half, kDepth}).transpose(2, 3);
      if (blocks.select(1, 0)
              .add(blocks.select(1, 1), 16)
              .flatten()
              .to(packed.dtype())
              .equal(packed))
        return 2 * half;
    }
    return int64_t{0};
  }();
  return found;
}

class FourBitProduct final : public Kernel {
 public:
  FourBitProduct(const Graph& graph, ProductForm form)
      : form_(std::move(form)), epilogue_(Epilogue::of(graph, form_).value()) {}

  void run(Workspace& workspace) const override {
    const int64_t m = form_.m, n = form_.n, k = form_.k, width = block_columns(),
                  groups = k / form_.group;
    const c10::ScalarType dtype = form_.out.dtype;
    const auto item_bytes = static_cast<int64_t>(c10::elementSize(dtype));
    auto* out = static_cast<char*>(workspace.write(form_.out.value));
    const bool is_thin = m <= kMostRowsForNibbleDots;
    const Buffer floats = Buffer::of_floats(m * (k + groups));
    float *left = floats.floats(), *sums = left + m * k;
    widen(dtype, workspace.read(form_.left.value), 0, 1, {left, 0}, 1, m * k);
    const simd::RoutineSet& routines = simd::active();
    const simd::Tile rows[] = {{sums, 1}, {left, form_.group}};
    if (is_thin)
      routines.routine(simd::Routine::RowSum, 0)(rows, {0, {1}}, m * groups, form_.group);
    share_out(n / width, work_of(m, n, k), [&](int64_t begin, int64_t end) {
      const Buffer own = Buffer::of_floats((m + (is_thin ? 0 : k)) * width);
      const simd::Tile block = {own.floats(), width};
      for (int64_t column = begin * width; column < end * width; column += width) {
        const simd::Nibbles right = {
            static_cast<const uint8_t*>(workspace.read(form_.right.value)) + column * k / 2,
            width / 2,
            k,
            form_.group,
            static_cast<const char*>(workspace.read(form_.scales)) + 2 * column * item_bytes,
            2 * n,
            element_of(dtype).value()};
        for (int64_t row = 0; row < m && is_thin; ++row)
          routines.dot_nibbles(right, left + row * k, sums + row * groups,
                               block.data + row * width);
        if (!is_thin) {
          routines.widen_nibbles(right, block.data + m * width);
          multiply_here(
              {left, k, 1, block.data + m * width, width, 1, block.data, width, m, width, k});
        }
        store(block, out + column * item_bytes, width);
      }
    });
  }

  [[nodiscard]] std::string describe() const override {
    return c10::str(form_.m, 'x', form_.k, 'x', form_.n, " in 4 bits -> %", form_.out.value,
                    epilogue_.describe());
  }

 private:
  void store(simd::Tile block, void* to, int64_t width) const {
    if (is_half(form_.out.dtype))
      return Narrower(form_.out.dtype, epilogue_.activation)
          .store(block, to, form_.n, form_.m, width);
    if (epilogue_.activation)
      simd::active().routine(*epilogue_.activation, 0)(&block, {}, form_.m, width);
    simd::active().scatter(simd::Element::Float32)({to, form_.n, 1}, block, form_.m, width);
  }

  ProductForm form_;
  Epilogue epilogue_;
};

}  // namespace

bool has_four_bit_kernel(const Graph& graph, const ProductForm& form) {
  const std::optional<Epilogue> epilogue = Epilogue::of(graph, form);
  const Layout& scales = graph.layout(form.scales);
  return epilogue && epilogue->bias == kNoValue && computes_in_float32(form.out.dtype) &&
         form.out.column_stride == 1 && scales.dtype == form.out.dtype &&
         form.k % form.group == 0 && scales.numel() == 2 * form.n * form.k / form.group &&
         graph.layout(form.right.value).numel() == form.n * form.k / 2 && block_columns() > 0 &&
         form.n % block_columns() == 0;
}

std::unique_ptr<const Kernel> four_bit_kernel_for(const Graph& graph, ProductForm form) {
  return std::make_unique<FourBitProduct>(graph, std::move(form));
}

}  // namespace firesteel::cpu
