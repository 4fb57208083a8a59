#include "bytecode/frames.h"
#include "interpreter/fields.h"
#include "interpreter/interpreter.h"
#include "interpreter/protocols.h"

namespace firesteel {

Val Interpreter::innermost_handled() {
  for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
    if (const Val& handled = frame->slots[kFrameHandled]) return handled;
  }
  return {};
}

Val Interpreter::handled_exception() {
  if (Val handled = innermost_handled()) return handled;
  if (!ambient_exception_) ambient_exception_ = recording.compute("sys:exception"_object, {});
  return ambient_exception_;
}

void Interpreter::chain(const Val& exception) {
  const Val handled = handled_exception();
  if (handled->is(Py_None) || are_identical(recording, handled, exception)) return;
  const Val context = recording.constant("builtins:BaseException.__context__"_object);
  // The chain must not lead back to the exception.
  constexpr int kLongestChain = 64;
  Val link = handled;
  for (int i = 0; i < kLongestChain && !link->is(Py_None); ++i) {
    const Val next = read_field(recording, link, context->object.get());
    if (next == exception) write_field(recording, link, context, recording.none());
    link = next == exception ? recording.none() : next;
  }
  write_field(recording, exception, context, handled);
}

bool Interpreter::raise(const Val& exception) {
  chain(exception);
  unwind(exception, true);
  return true;
}

void Interpreter::add_traceback(const Val& exception, Frame& frame) {
  if (frame.hidden) return;
  PyObject* field = "builtins:BaseException.__traceback__"_object;
  // A generator that has not started stands at its `def`.
  const bool is_fresh = frame.code->is_generator && frame.next_instruction == 0;
  const int32_t offset = is_fresh ? frame.code->start_offset - 1 : frame.current().offset;
  Vals entry = {recording.constant(make_traceback_function()),
                read_field(recording, exception, field), frame.slots[kFrameCode], globals_of(frame),
                recording.integer(offset)};
  write_field(recording, exception, recording.constant(field),
              recording.make(ObjectKind::Made, &PyTraceBack_Type, std::move(entry)));
}

// Whether a `try` statement is open. The handlers of `with`, and cleanups, push an offset.
bool Interpreter::may_catch() const {
  return std::ranges::any_of(frames_, [](const Frame& frame) {
    const Code& code = *frame.code;
    for (int32_t index = frame.hidden ? -1 : frame.current().handler; index >= 0;) {
      const Handler& handler = code.handlers[index];
      if (!handler.pushes_offset) return true;
      index = code.instructions[handler.start].handler;
    }
    return false;
  });
}

void Interpreter::unwind(Val exception, bool is_new_here) {
  for (; !frames_.empty(); is_new_here = true) {
    Frame& frame = frames_.back();
    if (is_new_here) add_traceback(exception, frame);
    // A generator that has not started is inside no handler.
    if (const int32_t index = frame.next_instruction == 0 ? -1 : frame.current().handler;
        index >= 0) {
      const Handler& handler = frame.code->handlers[index];
      frame.slots.resize(kFrameHeader + frame.code->variables.size() + handler.stack_depth);
      if (handler.pushes_offset) give(recording.integer(frame.current().offset));
      give(exception);
      frame.next_instruction = handler.start;
      return;
    }
    if (frame.code->is_generator) {
      finish_generator(frame);
      if (recording.is_subtype(exception->type, as_type(PyExc_StopIteration))) {
        const Val cause = std::exchange(
            exception, recording.make(ObjectKind::Instance, as_type(PyExc_RuntimeError),
                                      {recording.string("generator raised StopIteration")}));
        for (PyObject* field : {"builtins:BaseException.__cause__"_object,
                                "builtins:BaseException.__context__"_object}) {
          write_field(recording, exception, recording.constant(field), cause);
        }
      }
    }
    frames_.pop_back();
  }
  exit_with_value(Exit::Kind::Raise, exception);
}

}  // namespace firesteel
