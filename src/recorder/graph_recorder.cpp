#include "recorder/graph_recorder.h"
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/python_variable.h>
#include "bridge/tensor_guard.h"
#include "ops/op_info.h"
#include "ops/unseen.h"
#include "recorder/collective.h"
#include "recorder/counters.h"
#include "recorder/state.h"
#include "recorder/transforms.h"
#include "recorder/try_gradients.h"
#include "trace/notes.h"

namespace firesteel {
namespace {

Ref invoke(const GraphRecorder::Call& call) {
  const size_t positional = call.arguments.size() - tuple_items(call.keywords).size();
  return call_python(call.callable, as_arguments(call.arguments.data()), positional, call.keywords);
}

size_t count_requiring_grad(std::span<const Ref> arguments) {
  return std::ranges::count_if(arguments, [](const Ref& argument) {
    return is_graph_tensor(argument.get()) && THPVariable_Unpack(argument.get()).requires_grad();
  });
}

}  // namespace

GraphRecorder::Outcome GraphRecorder::State::record(const Call& call) {
  left_out_ = nullptr;
  shows_casts_ = call.shows_casts;
  casts_ = 0;
  has_fixed_sizes_ = !call.has_flexible_tensor && !call.has_varying();
  is_transformed_ = call.is_transformed;
  is_trial_ = call.is_trial;
  writes_outside_ = false;
  graph_.site = call.site;
  for (const Input& input : call.tensors) add_input(input);
  const size_t nodes_before = graph_.nodes.size();
  const size_t variables_before = freedoms_.variables.size();
  const bool was_irreversible = irreversible_;
  const size_t requiring_grad = count_requiring_grad(call.arguments);
  Outcome outcome;
  const auto forget = c10::make_scope_exit([&] { saving_.reset(); });
  {
    const DispatcherHook hook(*this);
    outcome.result = invoke(call);
  }
  const Reason* imposed = outcome.result && call.is_left_out ? call.is_left_out() : nullptr;
  const WithoutDispatchModes unseen;
  const std::span<Node> nodes = std::span(graph_.nodes).subspan(nodes_before);
  if (!outcome.result) {
    leave_out("op_raised"_reason);
  } else if (imposed != nullptr) {
    left_out_ = imposed;
  } else if (!is_traced(outcome.result.get())) {
    leave_out("reads_values"_reason);
  } else if (is_transformed_) {
    if (left_out_ == nullptr) give_exit(call, nodes, was_irreversible);
  } else if (gives_changing_count(call, nodes)) {
    leave_out("count_changes"_reason);
  } else if (nodes.empty() && !call.may_do_nothing(call.callable) &&
             outcome.result.get() != Py_NotImplemented) {
    leave_out("no_aten_op"_reason);
  } else if (nodes.empty() && count_requiring_grad(call.arguments) != requiring_grad) {
    leave_out("sets_requires_grad"_reason);
  } else if (left_out_ == nullptr) {
    outcome.exit = give_exit(call, nodes, was_irreversible);
    if (left_out_ == nullptr) let_vary(call, nodes);
  }
  if (left_out_ == nullptr && outcome.exit != ExitKind::None) graph_.exits.emplace_back();
  if (left_out_ != nullptr) {
    graph_.nodes.erase(graph_.nodes.begin() + static_cast<ptrdiff_t>(nodes_before),
                       graph_.nodes.end());
    irreversible_ = was_irreversible;
  } else if (call.has_own_site && !nodes.empty()) {
    for (const ValueId written : effects_of(graph_, nodes.back()).writes)
      graph_.values[written].site = call.site;
  }
  outcome.left_out = left_out_;
  outcome.writes_outside = writes_outside_;
  outcome.sizes_may_vary = left_out_ == &"data_decides_shape"_reason ||
                           left_out_ == &"reads_values"_reason ||
                           left_out_ == &"number_decides_shape"_reason;
  outcome.flexible = call.has_flexible_tensor || freedoms_.variables.size() > variables_before ||
                     (left_out_ != nullptr && std::ranges::any_of(call.numbers, &Number::is_size));
  return outcome;
}

GraphRecorder::Outcome GraphRecorder::State::record_collective(const Call& call) {
  left_out_ = nullptr;
  graph_.site = call.site;
  for (const Input& input : call.tensors) add_input(input);
  std::vector<at::Tensor> tensors;
  Node node = {.op = find_op("firesteel::collective"), .grad_enabled = c10::GradMode::is_enabled()};
  const c10::IValue callee = c10::IValue::make_capsule(make_collective(call, tensors));
  node.arguments = {argument_of(tensors, node), Argument::of_constant(callee)};
  if (node.taped) leave_out("collective_needs_grad"_reason);
  for (const ValueId written : node.arguments[0].values) {
    if (written != kNoValue) writers_.emplace(graph_.storage(written), graph_.nodes.size());
  }
  if (reads_ahead_ && shares_written_memory()) leave_out("inputs_overlap"_reason);
  Ref result = invoke(call);
  if (!result) leave_out("op_raised"_reason);
  if (left_out_ == nullptr && (result.get() == Py_None || PyLong_CheckExact(result.get()))) {
    graph_.nodes.push_back(std::move(node));
    irreversible_ = true;
  }
  return {std::move(result), left_out_};
}

std::optional<int64_t> GraphRecorder::State::increment_of(const Input& counter) {
  const at::Tensor& tensor = THPVariable_Unpack(counter.object);
  if (!can_be_counter(counter.object)) return std::nullopt;
  // As an input, it is guarded against overlap with whatever the graph writes.
  add_input(counter);
  const ValueId value = tensors_.find(tensor.unsafeGetTensorImpl());
  if (value == kNoValue || shares_written_memory()) return std::nullopt;
  reads_ahead_ |= irreversible_;
  const auto [first, end] = writers_.equal_range(graph_.storage(value));
  if (first == end) return 0;
  if (std::next(first) != end || first->second >= graph_.nodes.size()) return std::nullopt;
  return increment_by(graph_, graph_.nodes[first->second], value);
}

void GraphRecorder::State::add_output(PyObject* tensor, int32_t to_register) {
  graph_.outputs.push_back(tensors_.find(THPVariable_Unpack(tensor).unsafeGetTensorImpl()));
  homes_.outputs.push_back(to_register);
}

void GraphRecorder::State::keep_for_exit(PyObject* tensor) {
  graph_.exits.back().push_back(tensors_.find(THPVariable_Unpack(tensor).unsafeGetTensorImpl()));
}

std::vector<int32_t> GraphRecorder::State::inputs_with_gradients() const {
  std::vector<int32_t> registers;
  for (size_t i = 0; i < graph_.inputs.size(); ++i) {
    if (graph_.values[graph_.inputs[i]].requires_grad) registers.push_back(homes_.inputs[i]);
  }
  return registers;
}

std::optional<std::vector<bool>> GraphRecorder::State::reached_by_gradients(
    std::span<const Ref> outputs, std::span<const Ref> inputs, bool create_graph,
    const GraphSettings& settings) const {
  const auto values_of = [&](std::span<const Ref> objects) {
    std::vector<ValueId> values;
    for (const Ref& object : objects)
      values.push_back(tensors_.find(THPVariable_Unpack(object.get()).unsafeGetTensorImpl()));
    return values;
  };
  Graph graph = graph_;
  graph.acceleration = settings.acceleration;
  return try_gradients(std::move(graph), values_of(outputs), values_of(inputs), create_graph);
}

int32_t GraphRecorder::State::add_query(PyObject* tensor, int64_t dim) {
  freedoms_.queries.push_back({tensors_.find(THPVariable_Unpack(tensor).unsafeGetTensorImpl()),
                               static_cast<int32_t>(dim),
                               {freedoms_.variables.size(), graph_.nodes.size()}});
  return static_cast<int32_t>(freedoms_.queries.size() - 1);
}

std::unique_ptr<Program> GraphRecorder::State::finish(const GraphSettings& settings,
                                                      std::span<const Site> sites) {
  if (graph_.nodes.empty()) return nullptr;
  graph_.frozen_weights = settings.frozen_weights;
  graph_.backend = settings.backend;
  graph_.acceleration = settings.acceleration;
  static uint64_t graphs = 0;
  graph_.name = "graph " + std::to_string(++graphs);
  graph_.origin = sites[graph_.values.empty() ? 0 : graph_.values[0].site].text();
  // A weight that the graph itself writes would have to be packed again half way.
  for (const auto& [storage, writer] : writers_) graph_.values[storage].is_weight = false;
  using enum Program::Kind;
  return std::make_unique<Program>(std::move(graph_), std::move(freedoms_), std::move(homes_),
                                   settings.is_trial || settings.is_exported ? Unplanned
                                   : undoes_draws_                           ? UndoesDraws
                                                                             : Ordinary);
}

bool GraphRecorder::State::gives_changing_count(const Call& call, std::span<const Node> nodes) {
  if (!call.count_varies || nodes.empty()) return false;
  const auto& returns = nodes.back().op.schema().returns();
  return returns.size() == 1 && returns[0].type()->kind() == c10::TypeKind::ListType &&
         op_info(nodes.back().op).op_class == OpClass::View &&
         call.count_varies(nodes.back().results.size()) && call.has_flexible_tensor;
}

bool GraphRecorder::State::is_traced(PyObject* result) const {
  if (is_transformed_ && (PyLong_Check(result) || PyUnicode_Check(result))) return true;
  if (is_tensor_class(Py_TYPE(result))) {
    const at::Tensor tensor = THPVariable_Unpack(behind_transforms(result).get());
    const ValueId value = tensors_.find(tensor.unsafeGetTensorImpl());
    // Factories set `requires_grad` after their op.
    return value != kNoValue && (graph_.values[value].producer < 0 ||
                                 tensor.requires_grad() == graph_.values[value].requires_grad);
  }
  if (!PyTuple_Check(result) && !PyList_CheckExact(result))
    return result == Py_None || result == Py_NotImplemented;
  PyObject** items = PySequence_Fast_ITEMS(result);
  return std::all_of(items, items + Py_SIZE(result),
                     [&](PyObject* item) { return is_traced(item); });
}

void GraphRecorder::State::leave_out(const Reason& reason) {
  if (left_out_ == nullptr) left_out_ = &reason;
}

GraphRecorder::GraphRecorder() : state_(std::make_unique<State>()) {}
GraphRecorder::~GraphRecorder() = default;
GraphRecorder::Outcome GraphRecorder::record(const Call& call) { return state_->record(call); }
GraphRecorder::Outcome GraphRecorder::record_collective(const Call& call) {
  return state_->record_collective(call);
}
void GraphRecorder::add_output(PyObject* tensor, int32_t to_register) {
  state_->add_output(tensor, to_register);
}
std::optional<int64_t> GraphRecorder::increment_of(const Input& counter) {
  return state_->increment_of(counter);
}
std::vector<int32_t> GraphRecorder::inputs_with_gradients() const {
  return state_->inputs_with_gradients();
}
std::optional<std::vector<bool>> GraphRecorder::reached_by_gradients(
    std::span<const Ref> outputs, std::span<const Ref> inputs, bool create_graph,
    const GraphSettings& settings) const {
  return state_->reached_by_gradients(outputs, inputs, create_graph, settings);
}
int32_t GraphRecorder::add_query(PyObject* tensor, int64_t dim) {
  return state_->add_query(tensor, dim);
}
bool GraphRecorder::has_irreversible_work() const { return state_->irreversible(); }
void GraphRecorder::keep_for_exit(PyObject* tensor) { state_->keep_for_exit(tensor); }
size_t GraphRecorder::input_count() const { return state_->input_count(); }
size_t GraphRecorder::size() const { return state_->size(); }
std::unique_ptr<Program> GraphRecorder::finish(const GraphSettings& settings,
                                               std::span<const Site> sites) {
  return state_->finish(settings, sites);
}

}  // namespace firesteel
