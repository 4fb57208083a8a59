#include "recorder/graph_recorder.h"

#include <ATen/ops/clone.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/python_variable.h>

#include "bridge/storages.h"
#include "bridge/tensor_guard.h"
#include "ops/effects.h"
#include "ops/op_info.h"
#include "passes/resize.h"
#include "recorder/autocast_watch.h"
#include "recorder/collective.h"
#include "recorder/counters.h"
#include "recorder/dispatcher_hook.h"
#include "recorder/number_links.h"
#include "recorder/saving_watch.h"
#include "recorder/transforms.h"
#include "recorder/try_gradients.h"
#include "trace/notes.h"

namespace firesteel {
namespace {

// Finds entries by address. The weak reference keeps the address from being used again, and lets
// the memory go as soon as eager would.
template <typename Object>
class WeakTable {
 public:
  [[nodiscard]] ValueId find(const Object* object) const {
    const auto found = entries_.find(object);
    return found == entries_.end() ? kNoValue : found->second.second;
  }
  void set(const c10::intrusive_ptr<Object>& object, ValueId value) {
    entries_.insert_or_assign(object.get(),
                              std::pair(c10::weak_intrusive_ptr<Object>(object), value));
  }

 private:
  std::unordered_map<const Object*, std::pair<c10::weak_intrusive_ptr<Object>, ValueId>> entries_;
};

bool returns_only_tensors(const c10::FunctionSchema& schema) {
  return std::ranges::all_of(schema.returns(), [](const c10::Argument& result) {
    return result.type()->isSubtypeOf(*c10::TensorType::get()) ||
           result.type()->isSubtypeOf(*c10::ListType::ofTensors());
  });
}

Ref invoke(const GraphRecorder::Call& call) {
  const size_t positional = call.arguments.size() - tuple_items(call.keywords).size();
  return call_python(call.callable, as_arguments(call.arguments.data()), positional, call.keywords);
}

bool has_varying(const GraphRecorder::Call& call) {
  return std::ranges::any_of(call.numbers,
                             [](const GraphRecorder::Number& n) { return n.in_register >= 0; });
}

size_t count_requiring_grad(std::span<const Ref> arguments) {
  return std::ranges::count_if(arguments, [](const Ref& argument) {
    return is_graph_tensor(argument.get()) && THPVariable_Unpack(argument.get()).requires_grad();
  });
}

}  // namespace

class GraphRecorder::State : public DispatcherHook::Listener {
 public:
  Outcome record(const Call& call) {
    left_out_ = nullptr;
    shows_casts_ = call.shows_casts;
    casts_ = 0;
    has_fixed_sizes_ = !call.has_flexible_tensor && !has_varying(call);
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
    const std::span<Node> nodes = std::span(graph_.nodes).subspan(nodes_before);
    if (!outcome.result) {
      leave_out("op_raised"_reason);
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
    outcome.flexible =
        call.has_flexible_tensor || freedoms_.variables.size() > variables_before ||
        (left_out_ != nullptr && std::ranges::any_of(call.numbers, &Number::is_size));
    return outcome;
  }

  Outcome record_collective(const Call& call) {
    left_out_ = nullptr;
    graph_.site = call.site;
    for (const Input& input : call.tensors) add_input(input);
    std::vector<at::Tensor> tensors;
    Node node = {.op = find_op("firesteel::collective"),
                 .grad_enabled = c10::GradMode::is_enabled()};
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

  bool before_autocast(const c10::OperatorHandle& op,
                       c10::ArrayRef<c10::IValue> arguments) override {
    if (!shows_casts_ || autocast_ || left_out_ != nullptr || op_info(op).foreign) return false;
    autocast_.emplace(arguments);
    return true;
  }
  void after_autocast() override { autocast_.reset(); }

  bool sees_through(const c10::OperatorHandle& op) override {
    return shows_casts_ && has_fixed_sizes_ && !autocast_ && op_info(op).is_seen_through &&
           !op_info(op).foreign;
  }

  void before(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) override {
    skipping_ = left_out_ != nullptr || is_idle_detach(op, arguments) ||
                (is_transformed_ && only_asks_for_layouts(op)) ||
                (autocast_ && !note_casts(op, arguments));
    if (skipping_) return;
    Node node = {.op = op,
                 .grad_enabled = c10::GradMode::is_enabled(),
                 .is_below_autocast = autocast_.has_value()};
    // The bindings have just filled this tensor from Python numbers, unseen.
    if (op.schema().name() == "aten::lift_fresh") {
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

  void after(c10::ArrayRef<c10::IValue> results, bool warned) override {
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

  std::optional<int64_t> increment_of(const Input& counter) {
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

  void add_output(PyObject* tensor, int32_t to_register) {
    graph_.outputs.push_back(tensors_.find(THPVariable_Unpack(tensor).unsafeGetTensorImpl()));
    homes_.outputs.push_back(to_register);
  }

  void keep_for_exit(PyObject* tensor) {
    graph_.exits.back().push_back(tensors_.find(THPVariable_Unpack(tensor).unsafeGetTensorImpl()));
  }

  [[nodiscard]] std::vector<int32_t> inputs_with_gradients() const {
    std::vector<int32_t> registers;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (graph_.values[graph_.inputs[i]].requires_grad) registers.push_back(homes_.inputs[i]);
    }
    return registers;
  }

  [[nodiscard]] std::optional<std::vector<bool>> reached_by_gradients(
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

  int32_t add_query(PyObject* tensor, int64_t dim) {
    freedoms_.queries.push_back({tensors_.find(THPVariable_Unpack(tensor).unsafeGetTensorImpl()),
                                 static_cast<int32_t>(dim),
                                 {freedoms_.variables.size(), graph_.nodes.size()}});
    return static_cast<int32_t>(freedoms_.queries.size() - 1);
  }

  [[nodiscard]] bool irreversible() const { return irreversible_; }
  [[nodiscard]] size_t input_count() const { return graph_.inputs.size(); }
  [[nodiscard]] size_t size() const { return graph_.nodes.size(); }

  std::unique_ptr<Program> finish(const GraphSettings& settings, std::span<const Site> sites) {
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
                                     settings.is_trial ? Unplanned
                                     : undoes_draws_   ? UndoesDraws
                                                       : Ordinary);
  }

 private:
  [[nodiscard]] bool shows(const Node& node, const Effects& effects) const {
    return undoes_draws_ ? shows_without_draws(graph_, node) : effects.irreversible;
  }

  static bool gives_changing_count(const Call& call, std::span<const Node> nodes) {
    if (!call.count_varies || nodes.empty()) return false;
    const auto& returns = nodes.back().op.schema().returns();
    return returns.size() == 1 && returns[0].type()->kind() == c10::TypeKind::ListType &&
           op_info(nodes.back().op).op_class == OpClass::View &&
           call.count_varies(nodes.back().results.size()) && call.has_flexible_tensor;
  }

  // For an op such as `squeeze_` on a tensor of the graph's own, which only a transform has seen.
  bool give_new_view_instead(Node& node) const {
    const std::optional<c10::OperatorHandle> view = view_in_place_of(node.op);
    const ValueId target = view ? node.arguments[0].value() : kNoValue;
    if (target == kNoValue || graph_.values[target].producer < 0) return false;
    node.op = *view;
    return true;
  }

  void add_view(const at::Tensor& tensor) {
    const ValueId value = graph_.add_tensor(
        Layout::of(tensor), static_cast<int32_t>(graph_.nodes.size() - 1), storage_of(tensor));
    graph_.values[value].requires_grad = tensor.requires_grad();
    remember(tensor, value);
    graph_.nodes.back().results.push_back(value);
  }

  // Whether an input is a leaf is not guarded, so any may have its cast in autocast's cache.
  [[nodiscard]] bool is_input(const at::Tensor& tensor) const {
    const ValueId value = tensors_.find(tensor.unsafeGetTensorImpl());
    return value != kNoValue && graph_.values[value].producer < 0;
  }

  // After a write it has to be asked for again, because a replay may find the cache switched off.
  [[nodiscard]] bool is_current(const at::Tensor& cast, const at::Tensor& weight) const {
    const ValueId value = tensors_.find(cast.unsafeGetTensorImpl());
    const auto [first, end] = writers_.equal_range(storage_of(weight));
    return value != kNoValue && std::none_of(first, end, [&](const auto& writer) {
             return std::cmp_greater(writer.second, graph_.values[value].producer);
           });
  }

  // For an op that autocast dispatches. False for a weight's cast, which is added at its user.
  bool note_casts(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
    if (AutocastWatch::is_cast(op)) {
      const at::Tensor& source = arguments[0].toTensor();
      if (is_input(source) && arguments[1].isInt() &&
          AutocastWatch::may_be_cached(source, arguments[1].toScalarType()))
        return false;
      ++casts_;
      return true;
    }
    autocast_->for_each_cast_weight(
        arguments, [&](const at::Tensor& weight, const at::Tensor& cast) {
          if (!is_input(weight) || is_current(cast, weight)) return;
          Node node = {.op = cached_cast_op(), .grad_enabled = c10::GradMode::is_enabled()};
          if (AutocastWatch::is_left_over(cast, weight)) leave_out("makes_tensor_unseen"_reason);
          node.arguments = {argument_of(weight, node), Argument::of_constant(cast.scalar_type())};
          graph_.nodes.push_back(std::move(node));
          add_result(cast, true);
          ++casts_;
        });
    return true;
  }

  // torch.tensor() ends with this, on a tensor that has no history to lose.
  [[nodiscard]] bool is_idle_detach(const c10::OperatorHandle& op,
                                    c10::ArrayRef<c10::IValue> arguments) const {
    if (op.schema().name() != "aten::detach_") return false;
    const at::Tensor& tensor = arguments[0].toTensor();
    const ValueId value = tensors_.find(tensor.unsafeGetTensorImpl());
    return value != kNoValue && !graph_.is_external(value) && !tensor.requires_grad() &&
           !tensor.is_view();
  }

  // A program that was recorded on overlapping inputs accepts any overlap.
  [[nodiscard]] bool shares_written_memory() const {
    return std::ranges::any_of(shared_inputs_,
                               [&](ValueId storage) { return writers_.contains(storage); });
  }

  void leave_out(const Reason& reason) {
    if (left_out_ == nullptr) left_out_ = &reason;
  }

  [[nodiscard]] ValueId storage_of(const at::Tensor& tensor) const {
    ValueId found = kNoValue;
    for_each_storage(tensor, [&](const c10::Storage& storage) {
      found = std::max(found, storages_.find(storage.unsafeGetStorageImpl()));
    });
    return found;
  }

  void remember(const at::Tensor& tensor, ValueId value) {
    tensors_.set(c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(tensor.unsafeGetTensorImpl()),
                 value);
    for_each_storage(tensor, [&](const c10::Storage& storage) {
      storages_.set(
          c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage.unsafeGetStorageImpl()),
          graph_.values[value].storage);
    });
  }

  void add_input(const Input& input) {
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

  void add_result(const at::Tensor& tensor, bool fresh) {
    ValueId value =
        tensor.defined() && !fresh ? tensors_.find(tensor.unsafeGetTensorImpl()) : kNoValue;
    if (tensor.defined() && (tensor.is_nested() || tensor.is_quantized() || tensor.is_mkldnn())) {
      return leave_out("unsupported_result"_reason);
    }
    if (tensor.defined() && value == kNoValue) {
      const auto producer = static_cast<int32_t>(graph_.nodes.size() - 1);
      value =
          graph_.add_tensor(Layout::of(tensor), producer, fresh ? kNoValue : storage_of(tensor));
      remember(tensor, value);
    }
    if (tensor.defined()) graph_.values[value].requires_grad = tensor.requires_grad();
    graph_.nodes.back().results.push_back(value);
  }

  ValueId operand_of(const c10::IValue& item, Node& node) {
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

  Argument argument_of(const c10::IValue& argument, Node& node) {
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

  [[nodiscard]] bool is_traced(PyObject* result) const {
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

  void add_variable(const Freedoms::Variable& variable, int32_t in_register) {
    freedoms_.variables.push_back(variable);
    homes_.variables.push_back(in_register);
  }

  // Whether the call changes what a later check may read: a history, or what a sparse tensor
  // stores.
  [[nodiscard]] bool changes_more_than_data(const Node& node, const Effects& effects) const {
    return std::ranges::any_of(effects.writes, [&](ValueId written) {
      return graph_.layout(written).is_sparse() ||
             (node.taped && graph_.is_external(written) && !op_info(node.op).updates_statistics);
    });
  }

  // After an error the interpreter starts the segment again, unless something shows of it already.
  // From then on a node that may raise needs an exit, or its call is left out.
  ExitKind give_exit(const Call& call, std::span<Node> nodes, bool has_shown) {
    bool needs_exit = false, is_unknown = false, can_repeat = true, is_allowed = call.may_have_exit;
    for (Node& node : nodes) {
      const OpInfo& info = op_info(node.op);
      const Effects effects = effects_of(graph_, node);
      has_shown |= shows(node, effects) && !is_view(graph_, node);
      can_repeat &= effects.writes.empty() && !effects.irreversible;
      if (!has_shown || !(effects.may_raise || (info.raises_on_numbers && has_varying(call))))
        continue;
      node.exit = static_cast<int32_t>(graph_.exits.size());
      needs_exit = true;
      is_unknown |= info.op_class == OpClass::Unknown;
      is_allowed &= !changes_more_than_data(node, effects);
    }
    if (!needs_exit) return ExitKind::None;
    if (!is_allowed || (is_unknown && !can_repeat)) leave_out("may_raise_after_work"_reason);
    return is_unknown ? ExitKind::RepeatsCall : ExitKind::Raises;
  }

  // Makes the call's nodes follow its varying numbers and sizes, or leaves the call out.
  void let_vary(const Call& call, std::span<Node> nodes) {
    if (!has_varying(call) && (!call.has_flexible_tensor || nodes.empty())) return;
    // A binding that dispatches several ops may have chosen them by the sizes.
    const auto links = nodes.size() == casts_ + 1 ? link_numbers(call, nodes.back()) : std::nullopt;
    if (!links) return leave_out("number_decides_shape"_reason);
    bool resizes = call.has_flexible_tensor;
    for (const NumberLink& link : *links) {
      if (link.is_operand) {
        // A plan is not run for a number that its dtypes cannot hold.
        if (!number_range(graph_, nodes.back()).holds(PyFloat_AsDouble(link.number->object)))
          return leave_out("may_raise_for_number"_reason);
        continue;
      }
      // Each value of such a number costs a plan. Sizes come again; counters and rates do not.
      const bool is_position =
          call.has_flexible_tensor && !call.is_in_cycle && !PyFloat_Check(link.number->object);
      if (!link.number->is_size && !is_position) return leave_out("number_decides_shape"_reason);
      resizes = true;
    }
    if (resizes &&
        !std::ranges::all_of(nodes, [&](const Node& node) { return can_resize(graph_, node); }))
      return leave_out("data_decides_shape"_reason);
    for (const NumberLink& link : *links) {
      const Number& number = *link.number;
      if (!link.is_operand) {
        add_variable(
            {kNoValue, static_cast<int32_t>(graph_.nodes.size() - 1), link.argument, link.item},
            number.in_register);
        continue;
      }
      Argument& slot = nodes.back().arguments[link.argument];
      const ValueId value =
          graph_.add_number_input(PyFloat_Check(number.object) ? c10::kDouble : c10::kLong);
      if (link.item >= 0) {
        slot.kind = Argument::Kind::NumberList;
        slot.values.resize(slot.constant.toListRef().size(), kNoValue);
        slot.values[link.item] = value;
      } else {
        slot = {slot.constant.isTensor() ? Argument::Kind::WrappedNumber : Argument::Kind::Value,
                {},
                {value}};
      }
      homes_.inputs.push_back(number.in_register);
    }
  }

  Graph graph_;
  Freedoms freedoms_;
  Program::Homes homes_;
  WeakTable<c10::TensorImpl> tensors_;
  WeakTable<c10::StorageImpl> storages_;
  std::unordered_multimap<ValueId, size_t> writers_;  // From a storage to nodes.
  std::vector<ValueId> shared_inputs_;                // Storages that several inputs have.
  bool irreversible_ = false;
  bool undoes_draws_ = false;
  bool reads_ahead_ = false;  // A check reads a tensor that no earlier write may turn out to reach.
  // Of the call, and of the op, under way.
  const Reason* left_out_ = nullptr;
  bool pending_irreversible_ = false;
  std::optional<SavingWatch> saving_;
  std::optional<AutocastWatch> autocast_;
  bool shows_casts_ = false, has_fixed_sizes_ = false;
  size_t casts_ = 0;  // The nodes that autocast has added.
  bool is_transformed_ = false, is_trial_ = false, writes_outside_ = false;
  bool lifting_ = false, reshaping_ = false;
  bool skipping_ = false;
};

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
