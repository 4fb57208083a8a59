#include "runtime/cross_check.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/ScopeExit.h>

#include "ops/inference.h"
#include "ops/op_info.h"
#include "passes/diagnostics.h"
#include "passes/usage.h"

namespace firesteel {
namespace {

double tolerance_for(c10::ScalarType dtype) {
  const c10::ScalarType real = c10::toRealValueType(dtype);
  if (!c10::isFloatingType(real)) return 0;
  return real == c10::kDouble ? 1e-8 : real == c10::kFloat ? 1e-3 : 5e-2;
}

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.detach().to(tensor.is_complex() ? c10::kComplexDouble : c10::kDouble);
}

double magnitude_of(const at::Tensor& tensor) {
  if (!Layout::of(tensor).plain || tensor.numel() == 0) return 0;
  return widened(tensor).abs().nan_to_num(0, 0, 0).max().item<double>();
}

std::string describe(const Graph& graph, ValueId value) {
  const int32_t producer = graph.values[value].producer;
  return "%" + std::to_string(value) +
         (producer < 0 ? ", an input that it writes,"
                       : ", from " + graph.nodes[producer].op.schema().name() + ",");
}

}  // namespace

CrossCheck::CrossCheck(const Graph& graph, std::span<const PlanInput> inputs) : graph_(graph) {
  // A collective cannot be run twice, and only the CPU's generator is put back.
  if (std::ranges::any_of(graph.nodes, [](const Node& node) { return op_info(node.op).foreign; }) ||
      std::ranges::any_of(graph.values,
                          [](const GraphValue& v) { return !v.layout.device.is_cpu(); }))
    return;
  const Usage usage(graph);
  std::vector<at::Tensor> tensors(inputs.size());
  std::vector<PlanInput> stand_ins(inputs.begin(), inputs.end());
  std::unordered_map<const void*, c10::Storage> copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor == nullptr) continue;
    stand_ins[i] = {&(tensors[i] = inputs[i].tensor->detach())};
    if (usage.last_write[graph.storage(graph.inputs[i])] < 0) continue;
    const Layout layout = Layout::of(tensors[i]);
    if (!layout.plain) return;
    const c10::Storage& storage = tensors[i].storage();
    c10::Storage& copy = copies[storage.unsafeGetStorageImpl()];
    if (!copy)
      copy = tensor_on(storage, 0,
                       Layout::contiguous({static_cast<int64_t>(storage.nbytes())}, c10::kByte))
                 .clone()
                 .storage();
    tensors[i] = tensor_on(copy, layout.offset, layout);
    written_.push_back({graph.inputs[i], *inputs[i].tensor, tensors[i]});
  }
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const auto rewind =
      c10::make_scope_exit([&, state = generator.get_state()] { generator.set_state(state); });
  expected_.resize(graph.outputs.size());
  run_unfused(graph, stand_ins, expected_);
  has_run_ = true;
}

void CrossCheck::compare(std::span<const at::Tensor> outputs) const {
  if (!has_run_ || !diagnostics().on_check) return;
  std::vector<Written> pairs = written_;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int32_t maker = graph_.values[graph_.storage(graph_.outputs[i])].producer;
    const bool may_hold_garbage =
        maker >= 0 && name_of(graph_.nodes[maker]).find("empty") != std::string_view::npos;
    if (!may_hold_garbage) pairs.push_back({graph_.outputs[i], outputs[i], expected_[i]});
  }
  std::ranges::sort(pairs, {}, &Written::value);
  // A result in which everything cancels, as some gradients do, holds only its neighbours'
  // rounding.
  double floor = 1e-3;
  for (const Written& pair : pairs) {
    if (pair.expected.is_floating_point())
      floor = std::max(floor, magnitude_of(pair.expected) / 100);
  }
  for (const auto& [value, actual, expected] : pairs) {
    if (!Layout::of(expected).plain) continue;
    const double bound =
        tolerance_for(expected.scalar_type()) * std::max(floor, magnitude_of(expected));
    if (bound == 0 ? actual.equal(expected)
                   : widened(actual).allclose(widened(expected), 0, bound, /*equal_nan=*/true))
      continue;
    return diagnostics().on_check(c10::str(
        graph_.name, " (", graph_.origin,
        ") differs from its ops run unfused: ", describe(graph_, value), " is off by up to ",
        widened(actual).sub(widened(expected)).abs().max().item<double>()));
  }
  diagnostics().on_check("");
}

}  // namespace firesteel
