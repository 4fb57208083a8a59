#include "replay/recomputation.h"

#include "bytecode/internals.h"
#include "python/building.h"

namespace firesteel {
namespace {

constexpr const char* kStep = "firesteel.step";

void gather_tensors(PyObject* object, int depth, std::vector<PyObject*>& tensors) {
  constexpr int kDeepest = 3;
  if (object == nullptr || depth > kDeepest) return;
  if (is_graph_tensor(object)) {
    tensors.push_back(object);
  } else if (PyTuple_Check(object) || PyList_Check(object)) {
    for (Py_ssize_t i = 0; i < Py_SIZE(object); ++i)
      gather_tensors(PySequence_Fast_GET_ITEM(object, i), depth + 1, tensors);
  } else if (PyDict_Check(object)) {
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(object, &position, nullptr, &value) != 0;)
      gather_tensors(value, depth + 1, tensors);
  }
}

std::vector<PyObject*> tensors_among(std::span<const Ref> objects) {
  std::vector<PyObject*> tensors;
  for (const Ref& object : objects) gather_tensors(object.get(), 0, tensors);
  return tensors;
}

}  // namespace

Recomputation::Recomputation(std::shared_ptr<Trace> trace)
    : trace_(std::move(trace)),
      ledger_(construct("firesteel._checkpoints:Ledger"_object,
                        reinterpret_cast<intptr_t>(trace_.get()))),
      steps_(checked(PyObject_GetAttr(ledger_.get(), "steps"_id))),
      is_second_run_(checked(PyObject_GetAttr(ledger_.get(), "is_second_run"_id)).get() ==
                     Py_True) {}

Recomputation::~Recomputation() = default;

bool Recomputation::before_plan() {
  return checked(PyObject_CallMethodNoArgs(ledger_.get(), "before_plan"_id)).get() == Py_True;
}

Ref Recomputation::after_plan(bool is_done) {
  Ref stop = checked(
      PyObject_CallMethodOneArg(ledger_.get(), "after_plan"_id, is_done ? Py_True : Py_False));
  return stop.get() == Py_None ? Ref() : stop;
}

void Recomputation::note(const Segment& segment, bool follows_error, const Registers& registers,
                         size_t inputs) {
  auto step = std::make_unique<Step>(Step{trace_, &segment, follows_error});
  if (segment.program) {
    const std::vector<PyObject*> given = tensors_among(std::span(registers).first(inputs));
    const Program::Homes& homes = segment.program->homes();
    for (const auto* list : {&homes.inputs, &homes.variables}) {
      for (const int32_t index : *list) {
        const auto found = std::ranges::find(given, registers[index].get());
        Step::Input& input = step->inputs.emplace_back(Step::Input{index});
        if (found != given.end()) {
          input.position = static_cast<size_t>(found - given.begin());
          input.guard.emplace(*found, std::nullopt);
          continue;
        }
        PyObject* object = registers[index].get();
        input.is_weak = is_graph_tensor(object) && !is_leaf(object);
        input.object =
            input.is_weak ? checked(PyWeakref_NewRef(object, nullptr)) : registers[index];
      }
    }
  }
  const Ref capsule = checked(PyCapsule_New(step.get(), kStep, [](PyObject* self) {
    delete static_cast<Step*>(PyCapsule_GetPointer(self, kStep));
  }));
  static_cast<void>(step.release());  // NOLINT(bugprone-unused-return-value): the capsule has it.
  checked(PyList_Append(steps_.get(), capsule.get()));
}

const Recomputation::Step* Recomputation::next_step(const Junction& junction, bool follows_error) {
  const Step* step =
      replays_ && next_ < PyList_GET_SIZE(steps_.get())
          ? static_cast<Step*>(PyCapsule_GetPointer(PyList_GET_ITEM(steps_.get(), next_++), kStep))
          : nullptr;
  replays_ = step != nullptr && step->segment->notes.start == &junction &&
             step->follows_error == follows_error;
  return replays_ ? step : nullptr;
}

void Recomputation::save_again(const Step& step, const Registers& inputs) {
  const Program* program = step.segment->program.get();
  const HiddenOverrides hidden;
  const std::vector<PyObject*> given = tensors_among(inputs);
  Registers registers(step.segment->register_count);
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Step::Input& input = step.inputs[i];
    if (registers[input.in_register]) continue;
    // torch then finds that too little was saved, and says so.
    if (input.guard &&
        (input.position >= given.size() || !input.guard->matches(given[input.position])))
      return;
    Ref object = input.guard ? Ref::borrow(given[input.position]) : input.object;
    if (input.is_weak) object = Ref::borrow(referent_of(object.get()));
    if (object.get() == Py_None) return;
    if (i < program->homes().inputs.size() && program->writes(i))
      object = checked(PyObject_CallMethodNoArgs(object.get(), "clone"_id));
    registers[input.in_register] = std::move(object);
  }
  Program::Attempt attempt(program, registers);
  if (attempt.accept() && attempt.run_aside() == Program::Outcome::Raised) throw PythonError();
}

}  // namespace firesteel
