#include "bytecode/frames.h"
// After Python.h.
#include <frameobject.h>
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#include <internal/pycore_stackref.h>
#endif

#include "bytecode/version.h"

namespace firesteel {
namespace {

using FrameData = _PyInterpreterFrame;

FrameData* data_of(PyObject* frame) { return reinterpret_cast<PyFrameObject*>(frame)->f_frame; }

FrameData* data_of(PyGenObject* generator) {
  return reinterpret_cast<FrameData*>(&generator->gi_iframe);
}

#if PY_MINOR_VERSION >= 14
PyObject* object_in(_PyStackRef slot) { return PyStackRef_AsPyObjectBorrow(slot); }
_PyStackRef slot_for(PyObject* owned) {
  return owned == nullptr ? PyStackRef_NULL : PyStackRef_FromPyObjectSteal(owned);
}
void set_top(FrameData* data, int top) { data->stackpointer = data->localsplus + top; }
int top_of(FrameData* data) { return static_cast<int>(data->stackpointer - data->localsplus); }
Ref share(_PyStackRef slot) {
  if (PyStackRef_IsTaggedInt(slot)) return checked(PyLong_FromSsize_t(PyStackRef_UntagInt(slot)));
  return Ref::borrow(object_in(slot));
}
void close_slot(_PyStackRef slot) { PyStackRef_XCLOSE(slot); }
#else
PyObject* object_in(PyObject* slot) { return slot; }
PyObject* slot_for(PyObject* owned) { return owned; }
void set_top(FrameData* data, int top) { data->stacktop = top; }
int top_of(FrameData* data) { return data->stacktop; }
Ref share(PyObject* slot) { return Ref::borrow(slot); }
void close_slot(PyObject* slot) { Py_XDECREF(slot); }
#endif

#if PY_MINOR_VERSION >= 13
PyCodeObject* code_of(FrameData* data) {
  return reinterpret_cast<PyCodeObject*>(object_in(data->f_executable));
}
auto& instruction_of(FrameData* data) { return data->instr_ptr; }
FrameData*& innermost(PyThreadState* thread) { return thread->current_frame; }
#else
PyCodeObject* code_of(FrameData* data) { return data->f_code; }
auto& instruction_of(FrameData* data) { return data->prev_instr; }
FrameData*& innermost(PyThreadState* thread) { return thread->cframe->current_frame; }
#endif

#if PY_MINOR_VERSION >= 12
int& recursion_left(PyThreadState* thread) { return thread->py_recursion_remaining; }
PyObject* function_of(FrameData* data) { return object_in(data->f_funcobj); }
#else
int& recursion_left(PyThreadState* thread) { return thread->recursion_remaining; }
PyObject* function_of(FrameData* data) { return as_object(data->f_func); }
#endif

// Where a frame stands that is to go on at `offset`.
int32_t before_resuming(int32_t offset) { return since_python(13) ? offset : offset - 1; }

void fill(FrameData* data, int32_t offset, std::span<const Ref> slots) {
  PyCodeObject* code = code_of(data);
  instruction_of(data) = reinterpret_cast<_Py_CODEUNIT*>(code->co_code_adaptive) + offset;
  const int top = std::max(code->co_nlocalsplus, static_cast<int>(slots.size()));
  for (int i = 0; i < top; ++i) {
    const Ref old = Ref::steal(i < code->co_nlocalsplus ? object_in(data->localsplus[i]) : nullptr);
    Ref value = i < std::ssize(slots) ? slots[i] : Ref();
    // Reading f_locals takes a cell for granted in each free variable.
    const bool is_free = i < code->co_nlocalsplus && i >= code->co_nlocalsplus - code->co_nfreevars;
    if (is_free && !value) value = checked(PyCell_New(nullptr));
    data->localsplus[i] = slot_for(value.release());
  }
  set_top(data, top);
}

// A frame that outlives its run must still lead to its caller.
void detach(PyObject* frame, bool outlives) {
  auto* object = reinterpret_cast<PyFrameObject*>(frame);
  if (outlives) {
    PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    object->f_back = PyFrame_GetBack(object);
    PyErr_Restore(type, value, traceback);
  }
  object->f_frame->previous = nullptr;
  Py_CLEAR(object->f_frame->frame_obj);
}

void attach(PyObject* frame) {
  data_of(frame)->frame_obj = reinterpret_cast<PyFrameObject*>(Py_NewRef(frame));
}

PyObject* make_traceback(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t /*count*/) {
  try {
    const auto offset = static_cast<int>(PyLong_AsLong(arguments[3]));
    const Ref frame = make_frame(arguments[1], arguments[2], offset, {});
    const int line = PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.get()));
    return PyObject_CallFunction(as_object(&PyTraceBack_Type), "OOii", arguments[0], frame.get(),
                                 offset * static_cast<int>(sizeof(_Py_CODEUNIT)), line);
  } catch (const PythonError&) {
    return nullptr;
  }
}

PyObject* read_generator(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t /*count*/) try {
  auto* generator = reinterpret_cast<PyGenObject*>(arguments[0]);
  const int8_t state = generator->gi_frame_state;
  if (state == FRAME_EXECUTING) return PyErr_Format(PyExc_ValueError, "it is running");
  if (state >= FRAME_COMPLETED)
    return Py_BuildValue("(i)", static_cast<int>(GeneratorState::Finished));
  FrameData* data = data_of(generator);
  const auto position =
      instruction_of(data) - reinterpret_cast<_Py_CODEUNIT*>(code_of(data)->co_code_adaptive);
  PyObject* handled = generator->gi_exc_state.exc_value;
  std::vector<Ref> parts = {
      checked(PyLong_FromLong(static_cast<int>(
          state == FRAME_CREATED ? GeneratorState::Created : GeneratorState::Suspended))),
      checked(PyLong_FromLong(position - before_resuming(0))), Ref::borrow(function_of(data)),
      Ref::borrow(code_of(data)), Ref::borrow(handled == Py_None ? nullptr : handled)};
  for (int i = 0; i < top_of(data); ++i) parts.push_back(share(data->localsplus[i]));
  for (Ref& part : parts) {
    if (!part) part = Ref::borrow(arguments[1]);
  }
  return make_tuple(&PyTuple_Type, std::move(parts)).release();
} catch (const std::exception&) {
  return PyErr_NoMemory();
}

PyObject* empty_generator(PyObject* /*self*/, PyObject* object) {
  auto* generator = reinterpret_cast<PyGenObject*>(object);
  FrameData* data = data_of(generator);
  generator->gi_frame_state = FRAME_EXECUTING;
  for (int i = 0; i < top_of(data); ++i)
    close_slot(std::exchange(data->localsplus[i], slot_for(nullptr)));
  set_top(data, code_of(data)->co_nlocalsplus);
  Py_CLEAR(generator->gi_exc_state.exc_value);
  Py_RETURN_NONE;
}

#if PY_MINOR_VERSION >= 12
// The evaluator frees the frame that it has run, and can do so only for a thread's or a
// generator's. It gives the data back to the frame object, because that is still in use.
PyObject* run_frame(PyObject* /*self*/, PyObject* frame) {
  const Ref owner = Ref::steal(
      PyGen_NewWithQualName(reinterpret_cast<PyFrameObject*>(Py_NewRef(frame)), nullptr, nullptr));
  if (!owner) return nullptr;
  auto* generator = reinterpret_cast<PyGenObject*>(owner.get());
  PyThreadState* thread = PyThreadState_Get();
  attach(frame);
  generator->gi_frame_state = FRAME_EXECUTING;
  generator->gi_exc_state = {std::exchange(thread->exc_info->exc_value, nullptr), thread->exc_info};
  thread->exc_info = &generator->gi_exc_state;
  return _PyEval_EvalFrameDefault(thread, data_of(generator), 0);
}
#else
PyObject* run_frame(PyObject* /*self*/, PyObject* frame) {
  attach(frame);
  PyObject* result = PyEval_EvalFrameEx(reinterpret_cast<PyFrameObject*>(frame), 0);
  detach(frame, result == nullptr);
  return result;
}
#endif

}  // namespace

Ref make_frame(PyObject* code, PyObject* globals, int32_t offset, std::span<const Ref> slots) {
  Ref frame = checked(as_object(
      PyFrame_New(PyThreadState_Get(), reinterpret_cast<PyCodeObject*>(code), globals, nullptr)));
  fill(data_of(frame.get()), offset, slots);
  return frame;
}

Ref make_activation(PyObject* code, PyObject* globals, int32_t resume_offset,
                    std::span<const Ref> slots) {
  return make_frame(code, globals, before_resuming(resume_offset), slots);
}

void LinkedFrames::push(Ref frame) {
  PyObject* object = frames_.emplace_back(std::move(frame)).get();
  PyThreadState* thread = PyThreadState_Get();
  attach(object);
  data_of(object)->previous = std::exchange(innermost(thread), data_of(object));
  --recursion_left(thread);
}

LinkedFrames::~LinkedFrames() {
  PyThreadState* thread = PyThreadState_Get();
  for (; !frames_.empty(); frames_.pop_back()) {
    PyObject* frame = frames_.back().get();
    innermost(thread) = data_of(frame)->previous;
    ++recursion_left(thread);
    detach(frame, Py_REFCNT(frame) > 2);
  }
}

HandledException::HandledException(PyObject* exception) {
  PyThreadState* thread = PyThreadState_Get();
  item_ = {Py_XNewRef(exception), thread->exc_info};
  thread->exc_info = &item_;
}

HandledException::~HandledException() {
  PyThreadState_Get()->exc_info = item_.previous_item;
  Py_XDECREF(item_.exc_value);
}

Ref make_generator(PyObject* code, PyObject* globals, PyObject* name, PyObject* qualified_name) {
  const int32_t start = reinterpret_cast<PyCodeObject*>(code)->_co_firsttraceable;
  auto* frame = reinterpret_cast<PyFrameObject*>(make_frame(code, globals, start, {}).release());
  Ref generator = checked(PyGen_NewWithQualName(frame, name, qualified_name));
  reinterpret_cast<PyGenObject*>(generator.get())->gi_frame_state = FRAME_EXECUTING;
  return generator;
}

void fill_generator(PyObject* generator, GeneratorState state, int32_t resume_offset,
                    std::span<const Ref> slots, PyObject* handled) {
  auto* object = reinterpret_cast<PyGenObject*>(generator);
  if (state == GeneratorState::Running) return;
  fill(data_of(object), before_resuming(resume_offset), slots);
  if (state == GeneratorState::Finished) {
    // Only CPython can clear a frame. At its start it is inside no handler of the program's.
    object->gi_frame_state = FRAME_CREATED;
    const Ref nothing =
        Ref::steal(PyObject_CallMethodOneArg(generator, "throw"_id, PyExc_GeneratorExit));
    PyErr_Clear();
    return;
  }
  object->gi_exc_state.exc_value = Py_XNewRef(handled);
  object->gi_frame_state = state == GeneratorState::Created ? FRAME_CREATED : FRAME_SUSPENDED;
#if PY_MINOR_VERSION >= 13
  // The operand of a yield says whether it delegates.
  if (state == GeneratorState::Suspended && instruction_of(data_of(object))[-1].op.arg != 0)
    object->gi_frame_state = FRAME_SUSPENDED_YIELD_FROM;
#endif
}

PyObject* make_traceback_function() {
  static PyMethodDef definition = {"make_traceback", _PyCFunction_CAST(make_traceback),
                                   METH_FASTCALL};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

PyObject* read_generator_function() {
  static PyMethodDef definition = {"read_generator", _PyCFunction_CAST(read_generator),
                                   METH_FASTCALL};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

PyObject* empty_generator_function() {
  static PyMethodDef definition = {"empty_generator", empty_generator, METH_O};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

PyObject* run_frame_function() {
  static PyMethodDef definition = {"run_frame", run_frame, METH_O};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

}  // namespace firesteel
