// Ops that make or fill a tensor from numbers or from the random stream.
#include "ops/families.h"
#include "ops/form_builder.h"

namespace firesteel {
namespace {

bool fill_with(FormBuilder& b, Term value) {
  b.emit(kernels::StepKind::Copy, value);
  const Argument* pinned = b.argument("pin_memory");
  return b.gives_floats() && (pinned == nullptr || !pinned->constant.toBool());
}

bool zeros(FormBuilder& b) { return fill_with(b, 0); }
bool ones(FormBuilder& b) { return fill_with(b, 1); }
bool full(FormBuilder& b) { return fill_with(b, b.operand("fill_value")); }
bool fill(FormBuilder& b) { return fill_with(b, b.operand("value")); }

// Some overloads read a bound out of a tensor, and check it.
bool reads_a_bound(const Graph& /*graph*/, const Node& node) {
  return std::ranges::any_of(std::array{"start", "end", "low", "high"}, [&](const char* name) {
    const Argument* bound = find_argument(node, name);
    return bound != nullptr && bound->kind == Argument::Kind::Value;
  });
}

}  // namespace

void add_factory_ops(OpTable& table) {
  constexpr OpClass kTotal = OpClass::Total;
  table.add("zeros zeros_like new_zeros zero", {.op_class = kTotal, .fuse = zeros});
  table.add("ones ones_like new_ones", {.op_class = kTotal, .fuse = ones});
  table.add("full full_like new_full", {.op_class = kTotal, .fuse = full, .pointwise = true});
  table.add("fill", {.op_class = kTotal, .fuse = fill, .pointwise = true});
  table.add(
      "empty empty_like empty_strided new_empty scalar_tensor arange linspace eye rand randn "
      "randint "
      "randperm rand_like randn_like randint_like uniform exponential",
      {.op_class = kTotal});
  table.set(&OpInfo::raises_if, "linspace randint_like", reads_a_bound);
  table.add("normal bernoulli multinomial", {.op_class = OpClass::Checked});
}

}  // namespace firesteel
