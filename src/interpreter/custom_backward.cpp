#include "interpreter/custom_backward.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_efficientzerotensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "bridge/native_function.h"
#include "bridge/python_call_out.h"
#include "bytecode/internals.h"
#include "interpreter/interpreter.h"
#include "ops/autograd_ops.h"
#include "python/building.h"

namespace firesteel {
namespace {

constexpr const char* kCapsule = "firesteel.custom_backward";
// The registers of a trial: the prelude's `call_backward`, then its arguments.
constexpr size_t kClass = 1, kRecipe = 2, kFirstTensor = 3;

std::vector<Layout> layouts_of(std::span<const at::Tensor> tensors) {
  std::vector<Layout> layouts;
  for (const at::Tensor& tensor : tensors) layouts.emplace_back(Layout::of(tensor)).offset = 0;
  return layouts;
}

// All that a trial depends on, besides Python state.
struct Signature {
  std::vector<Layout> inputs, tensors;  // The latter are the result and those that are saved.
  // For each of those: where it first is among them, its class, and whether it requires grad.
  std::vector<std::tuple<ptrdiff_t, const PyTypeObject*, bool>> kinds;

  bool operator==(const Signature&) const = default;
};

class LearnedBackward final : public CustomDerivative {
 public:
  [[nodiscard]] std::string name() const override { return name_; }

  std::vector<at::Tensor> gradients(at::TensorList tensors) override {
    const pybind11::gil_scoped_acquire locked;
    try {
      std::vector<Ref> arguments = {Ref::borrow(kind()), Ref::borrow(recipe())};
      TORCH_CHECK(kind() != Py_None, name_, " no longer exists");
      for (const at::Tensor& tensor : tensors) {
        arguments.push_back(checked(THPVariable_Wrap(
            tensor._is_zerotensor() ? at::empty(tensor.sizes(), tensor.options()).zero_()
                                    : tensor)));
      }
      const Ref results = call_python(FIRESTEEL_PRELUDE "call_backward"_object,
                                      as_arguments(arguments.data()), arguments.size(), nullptr);
      checked(results);
      return tensors_in(results.get());
    } catch (const PythonError&) {
      throw_from_call_out<python_error>();
    }
  }

  std::vector<at::Tensor> run(at::TensorList tensors) override {
    std::vector<at::Tensor> results = gradients(tensors);
    for (size_t i = 0; i < results.size(); ++i) {
      const Layout& input = signature.inputs[i];
      results[i] = results[i].defined()
                       ? at::sum_to(results[i], input.sizes).to(input.dtype)
                       : at::_efficientzerotensor(input.sizes, at::dtype(input.dtype));
    }
    return results;
  }

  [[nodiscard]] bool holds() const override {
    const pybind11::gil_scoped_acquire locked;
    try {
      return Modes::current() == segment_->checks.modes && has_same_state();
    } catch (const PythonError&) {
      throw_from_call_out<python_error>();
    }
  }

  [[nodiscard]] bool has_same_state() const {
    if (kind() == Py_None) return true;
    Registers registers(segment_->register_count);
    std::ranges::transform(tuple_items(stand_ins_.get()), registers.begin(), Ref::borrow<PyObject>);
    registers[kClass] = Ref::borrow(kind());
    Program::Attempt attempt(nullptr, registers);
    return segment_->checks.pass(segment_->blueprint, registers, attempt);
  }

  // False if the backward cannot be a graph.
  bool learn(Registers given) {
    Trace trace({.fullgraph = true, .dynamic = Dynamic::Never, .is_trial = true});
    Registers registers = given;
    std::optional<Interruption> interruption;
    Recorded recorded =
        Interpreter(&trace, trace.entry(given.size() - 1, nullptr), registers, interruption)
            .run(false);
    if (!recorded.replayable || !only_computes(*recorded.segment, registers)) return false;
    segment_ = std::move(recorded.segment);
    if (!take_graph(std::span(given).subspan(kFirstTensor), registers)) return false;
    segment_->program.reset();
    // The forward's own guards see to the layouts, so tensors without memory stand in from now on.
    std::erase_if(segment_->checks.sequence,
                  [](const Check& check) { return check.kind == Check::Kind::TensorMatches; });
    segment_->checks.early_count = 0;
    name_ = std::string(as_type(given[kClass].get())->tp_name) + ".backward";
    given[kClass] = checked(PyWeakref_NewRef(given[kClass].get(), nullptr));
    for (size_t i = 0; i < signature.kinds.size(); ++i) {
      Ref& tensor = given[kFirstTensor + i];
      const Ref type = Ref::borrow(Py_TYPE(tensor.get()));
      const auto first = std::ranges::find(registers, tensor.get(), &Ref::get) - registers.begin();
      tensor = std::cmp_less(first, kFirstTensor + i) ? given[first]
                                                      : checked(THPVariable_Wrap(at::empty({0})));
      checked(PyObject_SetAttr(tensor.get(), "__class__"_id, type.get()));
    }
    stand_ins_.set(make_tuple(&PyTuple_Type, std::move(given)));
    return has_same_state();
  }

  ~LearnedBackward() override {
    if (Py_IsInitialized() == 0) {
      static_cast<void>(segment_.release());  // NOLINT(bugprone-unused-return-value)
    } else {
      const PyGILState_STATE before = PyGILState_Ensure();
      segment_.reset();
      PyGILState_Release(before);
    }
  }

  [[nodiscard]] PyObject* kind() const {
    return referent_of(tuple_items(stand_ins_.get())[kClass]);
  }
  [[nodiscard]] PyObject* recipe() const { return tuple_items(stand_ins_.get())[kRecipe]; }

  Signature signature;

 private:
  static bool only_computes(const Segment& segment, const Registers& registers) {
    const auto is_tensor = [&](int32_t index) {
      return registers[index] && THPVariable_Check(registers[index].get());
    };
    bool asks_tensor = std::ranges::any_of(segment.checks.sequence, [&](const Check& check) {
      return check.kind == Check::Kind::LoadThrough && is_tensor(check.subject);
    });
    for (const Invocation& computation : segment.checks.computations) {
      asks_tensor |= std::ranges::any_of(computation.arguments, [&](Operand operand) {
        return operand.kind == Operand::Kind::Register && is_tensor(operand.index);
      });
    }
    return segment.exit.kind == Exit::Kind::Return && segment.effects.empty() &&
           !segment.overrides && !asks_tensor;
  }

  bool take_graph(std::span<const Ref> tensors, Registers& registers) {
    const Program::Homes no_homes;
    const Program::Homes& homes = segment_->program ? segment_->program->homes() : no_homes;
    if (segment_->program) graph = segment_->program->unplanned_graph();
    const auto position_of = [&](PyObject* object) {
      return static_cast<size_t>(std::ranges::find(tensors, object, &Ref::get) - tensors.begin());
    };
    for (const int32_t index : homes.inputs) sources.push_back(position_of(registers[index].get()));
    const std::vector<ValueId> outputs = std::exchange(graph.outputs, {});
    const std::span<PyObject* const> results =
        tuple_items(Builder(segment_->blueprint, registers).get(segment_->exit.value));
    for (size_t i = 0; i < results.size(); ++i) {
      if (!is_graph_tensor(results[i])) return false;
      const Layout layout = Layout::of(THPVariable_Unpack(results[i]));
      if (!layout.is_readable() || !layout.device.is_cpu() || !c10::isFloatingType(layout.dtype) ||
          !at::is_expandable_to(c10::IntArrayRef(signature.inputs[i].sizes),
                                c10::IntArrayRef(layout.sizes)))
        return false;
      const auto output = std::ranges::find_if(
          homes.outputs, [&](int32_t index) { return registers[index].get() == results[i]; });
      if (output == homes.outputs.end()) sources.push_back(position_of(results[i]));
      graph.outputs.push_back(output == homes.outputs.end()
                                  ? graph.add_input(layout)
                                  : outputs[output - homes.outputs.begin()]);
    }
    for (GraphValue& value : graph.values) value.requires_grad = false;
    for (Node& node : graph.nodes) node.is_below_autocast = true;
    // What eager never unpacks may be written, and outlasts a backward.
    const bool unpacks =
        tensors.size() == 1 || std::ranges::any_of(sources, [](size_t i) { return i > 0; });
    return unpacks && std::ranges::count(sources, tensors.size()) == 0 &&
           std::ranges::none_of(graph.nodes, &Node::grad_enabled);
  }

  std::string name_;
  GraphRef stand_ins_;  // A tuple: the first registers, with a weak reference for the class.
  std::unique_ptr<Segment> segment_;
};

LearnedBackward& learned_in(PyObject* capsule) {
  return *static_cast<LearnedBackward*>(PyCapsule_GetPointer(capsule, kCapsule));
}

Ref backward_holds(PyObject* /*self*/, std::span<PyObject* const> arguments) {
  return to_python(learned_in(arguments[0]).has_same_state());
}

Ref with_derivative(PyObject* capsule, std::span<PyObject* const> arguments) {
  torch::jit::Stack stack = {
      THPVariable_Unpack(arguments[0]), tensors_in(arguments[1]), tensors_in(arguments[2]),
      c10::IValue::make_capsule(
          c10::intrusive_ptr<LearnedBackward>::reclaim_copy(&learned_in(capsule)))};
  with_derivative_op().callBoxed(stack);
  return checked(THPVariable_Wrap(stack[0].toTensor()));
}

}  // namespace

Ref learn_backward(Trace& trace, std::span<const Ref> arguments) {
  PyObject *kind = arguments[0].get(), *recipe = arguments[1].get();
  const at::Tensor& result = THPVariable_Unpack(arguments[2].get());
  const Layout layout = Layout::of(result);
  // The result is copied, so nothing may share its memory. No accelerator runs on made-up data.
  if (trace.cuts.contains(reinterpret_cast<uintptr_t>(kind)) || !layout.is_readable() ||
      !layout.dense() || !layout.device.is_cpu() || !result.storage().unique() ||
      result.requires_grad() || !result.is_floating_point())
    return {};
  std::vector<PyObject*> objects = {arguments[2].get()};
  std::ranges::copy(tuple_items(arguments[4].get()), std::back_inserter(objects));
  Signature signature = {layouts_of(tensors_in(arguments[3].get()))};
  for (PyObject* object : objects) {
    const at::Tensor& tensor = THPVariable_Unpack(object);
    signature.tensors.push_back(layouts_of({&tensor, 1})[0]);
    signature.kinds.emplace_back(std::ranges::find(objects, object) - objects.begin(),
                                 Py_TYPE(object), tensor.requires_grad());
  }
  for (const Ref& known : trace.custom_backwards) {
    const LearnedBackward& backward = learned_in(known.get());
    if (backward.kind() != kind) continue;
    if (!backward.has_same_state()) {
      trace.cuts.insert(reinterpret_cast<uintptr_t>(kind));
      return {};
    }
    if (backward.signature == signature && same_value(backward.recipe(), recipe)) return known;
  }

  const c10::AutoGradMode grad_mode(false);
  const c10::impl::ExcludeDispatchKeyGuard without_autocast(c10::autocast_dispatch_keyset);
  Registers registers = {
      Ref::borrow(FIRESTEEL_PRELUDE "call_backward"_object), arguments[0], arguments[1],
      checked(THPVariable_Wrap(
          at::empty_strided(layout.sizes, layout.strides, result.options()).zero_()))};
  const Ref with_history = checked(THPVariable_Wrap(result.detach().set_requires_grad(true)));
  for (PyObject* saved : tuple_items(arguments[4].get()))
    registers.push_back(saved == arguments[2].get() ? with_history : Ref::borrow(saved));
  auto backward = c10::make_intrusive<LearnedBackward>();
  backward->signature = std::move(signature);
  if (!backward->learn(std::move(registers))) {
    trace.cuts.insert(reinterpret_cast<uintptr_t>(kind));
    return {};
  }
  Ref capsule = checked(PyCapsule_New(backward.get(), kCapsule, [](PyObject* self) {
    c10::intrusive_ptr<LearnedBackward>::reclaim(&learned_in(self));
  }));
  static_cast<void>(backward.release());
  return trace.custom_backwards.emplace_back(std::move(capsule));
}

PyObject* backward_holds_function() {
  return kept_native_function<"backward_reads_the_same", backward_holds>();
}

Ref function_with_derivative(PyObject* backward) {
  return native_function<"with_derivative", with_derivative>(backward);
}

}  // namespace firesteel
