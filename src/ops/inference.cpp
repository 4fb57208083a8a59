#include "ops/inference.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "graph/boxing.h"
#include "ops/op_info.h"
#include "ops/random_state.h"
#include "ops/unseen.h"

namespace firesteel {
namespace {

at::Tensor zeros_in(const Layout& layout, bool is_read) {
  const auto item_bytes = static_cast<size_t>(layout.item_bytes());
  const size_t bytes =
      at::detail::computeStorageNbytes(layout.sizes, layout.strides, item_bytes, layout.offset);
  if (!layout.device.is_cpu()) {
    return at::empty({static_cast<int64_t>(bytes / item_bytes)},
                     at::dtype(layout.dtype).device(c10::kMeta))
        .as_strided_(layout.sizes, layout.strides, layout.offset);
  }
  // The system gives large blocks as pages of zeros that cost nothing until they are written.
  void* data = is_read ? std::calloc(bytes + 1, 1) : std::malloc(bytes + 1);
  TORCH_CHECK_WITH(OutOfMemoryError, data != nullptr, "cannot allocate ", bytes, " bytes");
  return tensor_on(
      {c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(data, data, std::free, c10::kCPU)},
      layout.offset, layout);
}

// The first device of the node that is not the CPU.
std::optional<c10::Device> accelerator_of(const Graph& graph, const Node& node) {
  std::optional<c10::Device> found;
  const auto meet = [&](ValueId value) {
    if (!found && value != kNoValue && !graph.values[value].is_number &&
        !graph.layout(value).device.is_cpu())
      found = graph.layout(value).device;
  };
  std::ranges::for_each(node.results, meet);
  node.for_each_operand(meet);
  return found;
}

// The same work on the meta device.
Node without_device(Node node) {
  for (Argument& argument : node.arguments) {
    c10::IValue& constant = argument.constant;
    if (constant.isDevice() && !constant.toDevice().is_cpu()) constant = c10::Device(c10::kMeta);
    if (constant.isTensor() && constant.toTensor().defined() && !constant.toTensor().is_cpu())
      constant = zeros_in(Layout::of(constant.toTensor()), false);
  }
  return node;
}

class StandIns {
 public:
  StandIns(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  [[nodiscard]] c10::Scalar number(ValueId value) const {
    return graph_.layout(value).dtype == c10::kDouble ? c10::Scalar(1.) : c10::Scalar(1);
  }

  at::Tensor tensor(ValueId value) {
    for (const auto& [known, tensor] : made_) {
      if (known == value) return tensor;
    }
    const Layout& layout = graph_.layout(value);
    TORCH_CHECK(!layout.is_sparse(), "no stand-in for a sparse tensor");
    const bool is_view = op_info(node_.op).op_class == OpClass::View;
    at::Tensor tensor = zeros_in(layout, !is_view);
    // LAPACK counts pivots from one, and given a zero it writes outside the matrix.
    const bool are_pivots =
        c10::isIntegralType(layout.dtype, false) &&
        (find_argument(node_, "pivots") != nullptr || find_argument(node_, "LU_pivots") != nullptr);
    if (tensor.is_cpu() && (are_pivots || op_info(node_.op).raises_on_integers)) tensor.fill_(1);
    // Some ops choose their kernel by this.
    if (node_.taped && !is_view && graph_.values[value].requires_grad &&
        !node_.op.schema().is_mutable()) {
      tensor.set_requires_grad(true);
    }
    return made_.emplace_back(value, std::move(tensor)).second;
  }

  [[nodiscard]] InferredResult describe(const at::Tensor& result) const {
    if (!result.defined()) return {};
    for (const auto& [value, tensor] : made_) {
      if (result.has_storage() && result.is_alias_of(tensor))
        return {Layout::of(result), value, result.is_same(tensor)};
    }
    return {Layout::of(result)};
  }

 private:
  const Graph& graph_;
  const Node& node_;
  c10::SmallVector<std::pair<ValueId, at::Tensor>, 4> made_;
};

struct WarningFlag : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override { raised = true; }
  bool raised = false;
};

}  // namespace

std::optional<InferredResults> infer_by_rule(const Graph& graph, const Node& node,
                                             c10::ScalarType dtype, c10::Device device) {
  const auto rule = op_info(node.op).layout;
  bool ordinary = rule != nullptr;
  node.for_each_operand([&](ValueId operand) {
    const GraphValue& value = graph.values[operand];
    ordinary &= value.is_number || (value.layout.is_readable() && value.layout.numel() > 0);
  });
  Layout layout({}, {}, dtype, device);
  try {
    if (!ordinary || !rule(graph, node, layout)) return std::nullopt;
  } catch (const c10::IndexError&) {
    return std::nullopt;  // A dimension that is out of range.
  }
  if (!node.op.schema().is_mutable()) return InferredResults{{std::move(layout)}};
  const ValueId target = node.arguments[0].value();
  if (!graph.layout(target).dense() || layout.sizes != graph.layout(target).sizes)
    return std::nullopt;
  return InferredResults{{graph.layout(target), target, true}};
}

bool has_exact_trial(const Graph& graph, const Node& node) {
  const std::optional<c10::Device> device = accelerator_of(graph, node);
  return !device || device->is_meta();
}

std::optional<InferredResults> infer_by_trial(const Graph& graph, const Node& node) {
  const std::optional<c10::Device> device = accelerator_of(graph, node);
  KeptRandomState random_state;
  if (op_info(node.op).seeded) random_state.keep(c10::kCPU);
  WarningFlag warning;
  const c10::WarningUtils::WarningHandlerGuard guard(&warning);
  const Unseen unseen;
  StandIns stand_ins(graph, node);
  std::optional<InferredResults> results = InferredResults();
  try {
    dispatch(graph, device ? without_device(node) : node, stand_ins,
             [&](size_t /*position*/, const at::Tensor& result) {
               Layout& layout = results->emplace_back(stand_ins.describe(result)).layout;
               if (device && result.defined() && result.is_meta()) layout.device = *device;
             });
  } catch (const std::exception&) {
    results.reset();
  }
  if (warning.raised) return std::nullopt;
  return results;
}

}  // namespace firesteel
