// From the ops that the hook sees, and their tensors, to nodes and values.
#include <ATen/ops/clone.h>
#include <torch/csrc/autograd/python_variable.h>
#include "bridge/storages.h"
#include "bridge/tensor_guard.h"
#include "ops/op_info.h"
#include "ops/unseen.h"
#include "recorder/state.h"
#include "recorder/transforms.h"

namespace firesteel {
namespace {

bool returns_only_tensors(const c10::FunctionSchema& schema) {
  return std::ranges::all_of(schema.returns(), [](const c10::Argument& result) {
    return result.type()->isSubtypeOf(*c10::TensorType::get()) ||
           result.type()->isSubtypeOf(*c10::ListType::ofTensors());
  });
}

}  // namespace

void GraphRecorder::State::before(const c10::OperatorHandle& op,
                                  c10::ArrayRef<c10::IValue> arguments) {
  skipping_ = left_out_ != nullptr || is_idle_detach(op, arguments) ||
              (is_transformed_ && only_asks_for_layouts(op)) ||
              (autocast_ && !note_casts(op, arguments));
  if (skipping_) return;
  Node node = {.op = op,
               .grad_enabled = c10::GradMode::is_enabled(),
               .is_below_autocast = autocast_.has_value()};
  // The bindings have just filled this tensor from Python numbers, unseen.
  if (op.schema().name() == "aten::lift_fresh") {
    const Unseen unseen;
    node.op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::clone", "");
    node.arguments = {Argument::of_constant(at::clone(arguments[0].toTensor())),
                      Argument::of_constant({})};
    lifting_ = true;
  } else {
    for (const c10::IValue& argument : arguments)
      node.arguments.push_back(argument_of(argument, node));
  }
  if (is_transformed_) reshaping_ = give_new_view_instead(node);
  const Effects effects = effects_of(graph_, node);
  TORCH_CHECK(!is_trial_ || !effects.irreversible, "a trial may do nothing that shows");
  if (!returns_only_tensors(op.schema())) {
    leave_out("reads_values"_reason);
  } else if (!has_static_results(graph_, node) || has_unstable_layout(op.schema().name())) {
    leave_out("data_decides_shape"_reason);
  }
  // A transform has no state from which to go on, so its graph has to stay one that can be run
  // again.
  undoes_draws_ |= is_transformed_ && effects.draws_random && !irreversible_;
  pending_irreversible_ = shows(node, effects);
  writes_outside_ |= shows_without_draws(graph_, node);
  if (node.taped && !op.schema().is_mutable()) saving_.emplace(arguments);
  for (const ValueId written : effects.writes)
    writers_.emplace(graph_.storage(written), graph_.nodes.size());
  if (reads_ahead_ && shares_written_memory()) leave_out("inputs_overlap"_reason);
  graph_.nodes.push_back(std::move(node));
}

void GraphRecorder::State::after(c10::ArrayRef<c10::IValue> results, bool warned) {
  if (warned) leave_out("op_warns"_reason);
  const bool lifting = std::exchange(lifting_, false);
  if (const auto watch = std::exchange(saving_, std::nullopt))
    graph_.nodes.back().unsaved = watch->unsaved(results);
  const bool reshaping = std::exchange(reshaping_, false);
  if (skipping_ || left_out_ != nullptr) return;
  if (reshaping) return add_view(results[0].toTensor());
  for (const c10::IValue& result : results) {
    if (result.isTensor()) {
      add_result(result.toTensor(), lifting);
    } else {
      for (const c10::IValue& item : result.toListRef()) add_result(item.toTensor(), false);
    }
  }
  irreversible_ |= pending_irreversible_ && !is_view(graph_, graph_.nodes.back());
}

bool GraphRecorder::State::shows(const Node& node, const Effects& effects) const {
  return undoes_draws_ ? shows_without_draws(graph_, node) : effects.irreversible;
}

// For an op such as `squeeze_` on a tensor of the graph's own, which only a transform has seen.
bool GraphRecorder::State::give_new_view_instead(Node& node) const {
  const std::optional<c10::OperatorHandle> view = view_in_place_of(node.op);
  const ValueId target = view ? node.arguments[0].value() : kNoValue;
  if (target == kNoValue || graph_.values[target].producer < 0) return false;
  node.op = *view;
  return true;
}

void GraphRecorder::State::add_view(const at::Tensor& tensor) {
  const ValueId value = graph_.add_tensor(
      Layout::of(tensor), static_cast<int32_t>(graph_.nodes.size() - 1), storage_of(tensor));
  graph_.values[value].requires_grad = tensor.requires_grad();
  remember(tensor, value);
  graph_.nodes.back().results.push_back(value);
}

// torch.tensor() ends with this, on a tensor that has no history to lose.
bool GraphRecorder::State::is_idle_detach(const c10::OperatorHandle& op,
                                          c10::ArrayRef<c10::IValue> arguments) const {
  if (op.schema().name() != "aten::detach_") return false;
  const at::Tensor& tensor = arguments[0].toTensor();
  const ValueId value = tensors_.find(tensor.unsafeGetTensorImpl());
  return value != kNoValue && !graph_.is_external(value) && !tensor.requires_grad() &&
         !tensor.is_view();
}

// A program that was recorded on overlapping inputs accepts any overlap.
bool GraphRecorder::State::shares_written_memory() const {
  return std::ranges::any_of(shared_inputs_,
                             [&](ValueId storage) { return writers_.contains(storage); });
}

ValueId GraphRecorder::State::storage_of(const at::Tensor& tensor) const {
  ValueId found = kNoValue;
  for_each_storage(tensor, [&](const c10::Storage& storage) {
    found = std::max(found, storages_.find(storage.unsafeGetStorageImpl()));
  });
  return found;
}

void GraphRecorder::State::remember(const at::Tensor& tensor, ValueId value) {
  tensors_.set(c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(tensor.unsafeGetTensorImpl()),
               value);
  for_each_storage(tensor, [&](const c10::Storage& storage) {
    storages_.set(
        c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage.unsafeGetStorageImpl()),
        graph_.values[value].storage);
  });
}

void GraphRecorder::State::add_input(const Input& input) {
  const at::Tensor& tensor = THPVariable_Unpack(input.object);
  if (tensors_.find(tensor.unsafeGetTensorImpl()) != kNoValue) return;
  const ValueId storage = storage_of(tensor);
  if (reads_ahead_ && writers_.contains(storage)) return leave_out("inputs_overlap"_reason);
  if (storage != kNoValue) shared_inputs_.push_back(storage);
  remember(tensor, graph_.add_input(Layout::of(tensor), storage));
  graph_.values.back().is_weight = is_parameter(input.object);
  homes_.inputs.push_back(input.in_register);
  if (input.flexible) add_variable({graph_.inputs.back()}, input.in_register);
}

void GraphRecorder::State::add_result(const at::Tensor& tensor, bool fresh) {
  ValueId value =
      tensor.defined() && !fresh ? tensors_.find(tensor.unsafeGetTensorImpl()) : kNoValue;
  if (tensor.defined() && (tensor.is_nested() || tensor.is_quantized() || tensor.is_mkldnn())) {
    return leave_out("unsupported_result"_reason);
  }
  if (tensor.defined() && value == kNoValue) {
    const auto producer = static_cast<int32_t>(graph_.nodes.size() - 1);
    value = graph_.add_tensor(Layout::of(tensor), producer, fresh ? kNoValue : storage_of(tensor));
    remember(tensor, value);
  }
  if (tensor.defined()) graph_.values[value].requires_grad = tensor.requires_grad();
  graph_.nodes.back().results.push_back(value);
}

ValueId GraphRecorder::State::operand_of(const c10::IValue& item, Node& node) {
  if (item.isNone() || !item.toTensor().defined()) return kNoValue;
  const at::Tensor& tensor = item.toTensor();
  node.taped |= node.grad_enabled && tensor.requires_grad();
  const ValueId value = tensors_.find(tensor.unsafeGetTensorImpl());
  if (value != kNoValue) graph_.values[value].requires_grad = tensor.requires_grad();
  // The bindings turn Python numbers into such tensors.
  if (value == kNoValue && !(tensor.dim() == 0 && tensor.is_cpu()))
    leave_out("makes_tensor_unseen"_reason);
  return value;
}

Argument GraphRecorder::State::argument_of(const c10::IValue& argument, Node& node) {
  if (argument.isTensor()) {
    const ValueId value = operand_of(argument, node);
    return value == kNoValue ? Argument::of_constant(argument) : Argument::of_value(value);
  }
  if (argument.isTensorList() || argument.isOptionalTensorList()) {
    Argument list = {argument.isTensorList() ? Argument::Kind::TensorList
                                             : Argument::Kind::OptionalTensorList};
    for (const c10::IValue& item : argument.toListRef()) {
      list.values.push_back(operand_of(item, node));
      const bool absent =
          argument.isOptionalTensorList() && (item.isNone() || !item.toTensor().defined());
      if (list.values.back() == kNoValue && !absent) leave_out("makes_tensor_unseen"_reason);
    }
    return list;
  }
  return Argument::of_constant(argument);
}

}  // namespace firesteel
