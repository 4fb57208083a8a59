#include "bytecode/frames.h"
// After Python.h.
#include <frameobject.h>
#include <internal/pycore_frame.h>

namespace firesteel {
namespace {

_PyInterpreterFrame* data_of(PyObject* frame) {
  return reinterpret_cast<PyFrameObject*>(frame)->f_frame;
}

void fill(_PyInterpreterFrame* data, int32_t offset, std::span<const Ref> slots) {
  PyCodeObject* code = data->f_code;
  data->prev_instr = _PyCode_CODE(code) + offset;
  data->stacktop = std::max(data->stacktop, static_cast<int>(slots.size()));
  for (size_t i = 0; i < slots.size(); ++i) {
    PyObject* old = i < static_cast<size_t>(code->co_nlocalsplus) ? data->localsplus[i] : nullptr;
    data->localsplus[i] = Py_XNewRef(slots[i].get());
    Py_XDECREF(old);
  }
  // Reading f_locals takes a cell for granted in each free variable.
  for (int i = code->co_nlocalsplus - code->co_nfreevars; i < code->co_nlocalsplus; ++i) {
    if (data->localsplus[i] == nullptr)
      data->localsplus[i] = checked(PyCell_New(nullptr)).release();
  }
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

PyObject* run_frame(PyObject* /*self*/, PyObject* frame) {
  attach(frame);
  PyObject* result = PyEval_EvalFrameEx(reinterpret_cast<PyFrameObject*>(frame), 0);
  detach(frame, result == nullptr);
  return result;
}

}  // namespace

Ref make_frame(PyObject* code, PyObject* globals, int32_t offset, std::span<const Ref> slots) {
  Ref frame = checked(as_object(
      PyFrame_New(PyThreadState_Get(), reinterpret_cast<PyCodeObject*>(code), globals, nullptr)));
  fill(data_of(frame.get()), offset, slots);
  return frame;
}

void LinkedFrames::push(Ref frame) {
  PyObject* object = frames_.emplace_back(std::move(frame)).get();
  PyThreadState* thread = PyThreadState_Get();
  attach(object);
  data_of(object)->previous = std::exchange(thread->cframe->current_frame, data_of(object));
  --thread->recursion_remaining;
}

LinkedFrames::~LinkedFrames() {
  PyThreadState* thread = PyThreadState_Get();
  for (; !frames_.empty(); frames_.pop_back()) {
    PyObject* frame = frames_.back().get();
    thread->cframe->current_frame = data_of(frame)->previous;
    ++thread->recursion_remaining;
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
  if (state == GeneratorState::Finished) {
    object->gi_frame_state = FRAME_COMPLETED;
    return;
  }
  fill(reinterpret_cast<_PyInterpreterFrame*>(object->gi_iframe), resume_offset - 1, slots);
  object->gi_exc_state.exc_value = Py_XNewRef(handled);
  object->gi_frame_state = state == GeneratorState::Created ? FRAME_CREATED : FRAME_SUSPENDED;
}

PyObject* make_traceback_function() {
  static PyMethodDef definition = {"make_traceback", _PyCFunction_CAST(make_traceback),
                                   METH_FASTCALL};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

PyObject* run_frame_function() {
  static PyMethodDef definition = {"run_frame", run_frame, METH_O};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

}  // namespace firesteel
