#include "runtime/cross_check.h"

#include "ops/random_state.h"
#include "passes/usage.h"
#include "plan/diagnostics.h"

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
  if (!Layout::of(tensor).is_readable() || tensor.numel() == 0) return 0;
  return widened(tensor).abs().nan_to_num(0, 0, 0).max().item<double>();
}

// What is known of a value's errors from the ops that lead to it.
struct Doubt {
  double tolerance = 0;  // Of the coarsest dtype on the way.
  bool holds_garbage = false;
};

// By storage.
std::vector<Doubt> doubts_of(const Graph& graph) {
  std::vector<Doubt> doubts(graph.values.size());
  for (const Node& node : graph.nodes) {
    Doubt doubt = {.holds_garbage = op_info(node.op).leaves_uninitialized};
    const bool overwrites = node.op.schema().is_mutable() && !op_info(node.op).pointwise;
    node.for_each_operand([&](ValueId value) {
      const Doubt& own = doubts[graph.storage(value)];
      doubt.tolerance = std::max(doubt.tolerance, own.tolerance);
      doubt.holds_garbage |= own.holds_garbage && !(overwrites && value == graph.storage(value) &&
                                                    value == node.arguments[0].value());
    });
    for (const ValueId result : node.results) {
      if (result == kNoValue) continue;
      doubts[graph.storage(result)] = {
          std::max(doubt.tolerance, tolerance_for(graph.layout(result).dtype)),
          doubt.holds_garbage};
    }
  }
  return doubts;
}

bool agree(const at::Tensor& actual, const at::Tensor& expected, double tolerance,
           double magnitude) {
  if (tolerance_for(expected.scalar_type()) > 0)
    return widened(actual).allclose(widened(expected), 0, tolerance * magnitude,
                                    /*equal_nan=*/true);
  // Rounding can turn a comparison or an argmax that was nearly a tie.
  return actual.ne(expected).count_nonzero().item<int64_t>() <=
         (tolerance > 0 ? expected.numel() / 100 : 0);
}

std::string describe(const Graph& graph, ValueId value) {
  const int32_t producer = graph.values[value].producer;
  return "%" + std::to_string(value) +
         (producer < 0 ? ", an input that it writes,"
                       : ", from " + graph.nodes[producer].op.schema().name() + ",");
}

}  // namespace

CrossCheck::CrossCheck(const Graph& graph, std::span<const PlanInput> inputs) : graph_(graph) {
  // A collective cannot be run twice.
  if (std::ranges::any_of(graph.nodes, [](const Node& node) { return op_info(node.op).foreign; }) ||
      std::ranges::any_of(graph.values, [](const GraphValue& v) {
        return !v.is_number && v.layout.device.is_meta();
      }))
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
    if (!layout.is_readable()) return;
    const c10::Storage& storage = tensors[i].storage();
    c10::Storage& copy = copies[storage.unsafeGetStorageImpl()];
    if (!copy)
      copy = tensor_on(storage, 0,
                       Layout::contiguous({static_cast<int64_t>(storage.nbytes())}, c10::kByte,
                                          layout.device))
                 .clone()
                 .storage();
    tensors[i] = tensor_on(copy, layout.offset, layout);
    written_.push_back({graph.inputs[i], *inputs[i].tensor, tensors[i]});
  }
  const KeptRandomState random_state(graph, graph.nodes);
  // A sum in which everything cancels is only as exact as its terms, so those are looked at too.
  Graph extended = graph;
  std::vector<ValueId> owners;
  for (const ValueId output : graph.outputs) {
    const int32_t producer = graph.values[graph.storage(output)].producer;
    if (producer < 0) continue;
    graph.nodes[producer].for_each_operand([&](ValueId operand) {
      if (graph.values[operand].is_number || tolerance_for(graph.layout(operand).dtype) == 0)
        return;
      extended.outputs.push_back(operand);
      owners.push_back(output);
    });
  }
  expected_.resize(extended.outputs.size());
  run_unfused(extended, stand_ins, expected_);
  for (; !owners.empty(); owners.pop_back(), expected_.pop_back())
    terms_[owners.back()] = std::max(terms_[owners.back()], magnitude_of(expected_.back()));
  has_run_ = true;
}

void CrossCheck::compare(std::span<const at::Tensor> outputs) const {
  if (!has_run_ || !diagnostics().on_check) return;
  std::vector<Written> pairs = written_;
  for (size_t i = 0; i < outputs.size(); ++i)
    pairs.push_back({graph_.outputs[i], outputs[i], expected_[i]});
  const std::vector<Doubt> doubts = doubts_of(graph_);
  std::erase_if(pairs, [&](const Written& pair) {
    return doubts[graph_.storage(pair.value)].holds_garbage ||
           !Layout::of(pair.expected).is_readable();
  });
  std::ranges::sort(pairs, {}, &Written::value);
  // A result in which everything cancels, as some gradients do, holds only its neighbours'
  // rounding.
  double floor = 1e-3;
  for (const Written& pair : pairs) {
    if (pair.expected.is_floating_point())
      floor = std::max(floor, magnitude_of(pair.expected) / 100);
  }
  for (const auto& [value, actual, expected] : pairs) {
    const double magnitude = std::max(
        {floor, magnitude_of(expected), terms_.contains(value) ? terms_.at(value) / 10 : 0});
    const double tolerance =
        std::max(doubts[graph_.storage(value)].tolerance, tolerance_for(expected.scalar_type()));
    if (agree(actual, expected, tolerance, magnitude)) continue;
    return diagnostics().on_check(c10::str(
        graph_.name, " (", graph_.origin,
        ") differs from its ops run unfused: ", describe(graph_, value), " is off by up to ",
        widened(actual).sub(widened(expected)).abs().max().item<double>()));
  }
  diagnostics().on_check("");
}

}  // namespace firesteel
