// On stand_in_units.cpp. Where the processor has the real thing, the Python tests use that.
#include "cpu/matrix_units.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/randint.h>
#include <gtest/gtest.h>

#include "cpu/install.h"
#include "cpu/kernels.h"

namespace firesteel {
namespace {

// Their sums are exact in float32, in any order.
at::Tensor integers(int64_t rows, int64_t columns, int order, c10::ScalarType dtype) {
  const auto draw = [&](int64_t a, int64_t b) { return at::randint(-3, 4, {a, b}).to(dtype); };
  if (order == 0) return draw(rows, columns);
  return order == 1 ? draw(columns, rows).t() : draw(rows, 2 * columns).slice(1, 0, {}, 2);
}

// The kernel of relu(left @ right + bias), whichever way a race with torch's would go.
at::Tensor by_kernel(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  cpu::install();
  const at::Tensor out = at::empty({left.size(0), right.size(1)}, left.options());
  Plan plan;
  std::vector<PlanInput> inputs;
  for (const at::Tensor* tensor : {&bias, &left, &right, &out}) {
    plan.places.push_back({plan.slots.emplace_back(plan.graph.add_input(Layout::of(*tensor)))});
    inputs.push_back({tensor, {}});
    ++plan.slot_count;
  }
  const Node node = {find_op("addmm"),
                     {Argument::of_value(0), Argument::of_value(1), Argument::of_value(2),
                      Argument::of_constant(1), Argument::of_constant(1)},
                     {3}};
  ProductForm form = op_info(node.op).product(plan.graph, node).value();
  const Term wide = form.epilogue.cast(form.epilogue.result(c10::kFloat), c10::kFloat);
  form.epilogue.cast(form.epilogue.add({Primitive::Relu, c10::kFloat, {wide}}), out.scalar_type());
  Workspace workspace(plan, inputs);
  cpu::kernel_for(plan.graph, std::move(form))->run(workspace);
  return out;
}

TEST(MatrixUnits, EveryOrderOfOperandsAndEveryEdgeOfABlock) {
  const std::array<int64_t, 3> shapes[] = {
      {64, 256, 64}, {33, 321, 131}, {45, 23, 1101}, {1100, 70, 16}, {50, 1, 21024}};
  for (const c10::ScalarType dtype : {c10::kBFloat16, c10::kHalf}) {
    ASSERT_TRUE(cpu::can_drive_units(dtype));
    for (const auto [m, n, k] : shapes) {
      ASSERT_TRUE(cpu::is_for_matrix_units(dtype, m, m * n * k));
      for (int orders = 0; orders < 9; ++orders) {
        const at::Tensor left = integers(m, k, orders / 3, dtype),
                         right = integers(k, n, orders % 3, dtype),
                         bias = integers(1, n, 0, dtype)[0];
        const at::Tensor exact = left.to(c10::kFloat).mm(right.to(c10::kFloat)).add(bias);
        EXPECT_TRUE(by_kernel(left, right, bias).equal(exact.to(dtype).relu()))
            << dtype << ' ' << m << ' ' << n << ' ' << k << ' ' << orders;
      }
    }
  }
}

TEST(MatrixUnits, EachInstructionSetPairsAlike) {
  for (int order = 0; order < 3; ++order) {
    const at::Tensor lines = integers(45, 75, order, c10::kBFloat16);
    const at::Tensor whole = lines.new_zeros({64, 96});
    whole.slice(0, 0, 45).slice(1, 0, 75).copy_(lines);
    for (const simd::RoutineSet* set : simd::available()) {
      for (const bool by_line : {false, true}) {
        const at::Tensor words = at::empty({by_line ? 64 : 48, by_line ? 48 : 64});
        set->pair_up({lines.const_data_ptr(), lines.stride(0), lines.stride(1), 45, 75},
                     {words.data_ptr<float>(), by_line, words.size(1), 64, 96});
        EXPECT_TRUE((by_line ? words : words.t()).view(c10::kInt).equal(whole.view(c10::kInt)))
            << set->name;
      }
    }
  }
}

}  // namespace
}  // namespace firesteel
