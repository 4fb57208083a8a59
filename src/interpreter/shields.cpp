#include "interpreter/shields.h"

#include <optional>

namespace firesteel {
namespace {

using enum Shield::Kind;

int32_t outer_handler(const Code& code, int32_t handler) {
  return code.instructions[code.handlers[handler].start].handler;
}

// The name is taken for the built-in. If it is not, a graph only ends less often than it might.
bool cannot_match_memory_error(PyObject* name) {
  PyObject* type = PyDict_GetItem(FIRESTEEL_PRELUDE "BUILTINS"_object, name);
  return type != nullptr && PyExceptionClass_Check(type) &&
         PyErr_GivenExceptionMatches(PyExc_RuntimeError, type) == 0 &&
         PyErr_GivenExceptionMatches(PyExc_MemoryError, type) == 0;
}

// Reads the clauses that follow the start of the handler.
Shield::Kind kind_of_try(const Code& code, int32_t start) {
  Shield::Kind kind = Finally;
  bool is_harmless = true;
  for (int32_t at = start + 1, clause = at;; ++at) {
    const Instruction& instruction = code.instructions[at];
    switch (instruction.op) {
      case Op::Pop: return at == clause ? HandlerOfMemoryErrors : kind;  // A bare `except`.
      case Op::LoadGlobal:
        is_harmless &= cannot_match_memory_error(code.names[instruction.argument].get());
        break;
      case Op::Apply:
        if (Intrinsic(instruction.argument) != Intrinsic::ExceptionMatches) break;
        if (!is_harmless) return HandlerOfMemoryErrors;
        kind = Handler;
        while (code.instructions[at].op != Op::JumpIfFalse) ++at;
        clause = code.instructions[at].argument;
        at = clause - 1;
        break;
      case Op::LoadLocal:
      case Op::LoadCell: is_harmless = false; break;
      case Op::Jump:
      case Op::Return:
      case Op::Raise:
      case Op::Reraise:
      case Op::EnterHandler: return kind;
      default: break;
    }
  }
}

// Null unless `method` is bound to an object.
PyTypeObject* class_of_owner(const Val& method) {
  if (method->is_virtual(ObjectKind::Method)) return method->items()[1]->type;
  const bool is_real = method->type == &PyMethod_Type;
  return is_real ? Py_TYPE(PyMethod_GET_SELF(method->object.get())) : nullptr;
}

std::optional<Shield::Kind> kind_of_with(const Frame& frame, const firesteel::Handler& handler) {
  const Val* top =
      &frame.slots[kFrameHeader + frame.code->variables.size() + handler.stack_depth - 1];
  PyObject* manager = as_object(class_of_owner(*top ? *top : top[-1]));
  if (manager == "contextlib:suppress"_object) return HandlerOfMemoryErrors;
  // These catch nothing, and are left without a real call.
  for (PyObject* quiet :
       {"contextlib:nullcontext"_object, "torch:no_grad"_object, "torch:enable_grad"_object,
        "torch:set_grad_enabled"_object, "torch.autograd.profiler:record_function"_object,
        FIRESTEEL_PRELUDE "WithoutOverrides"_object}) {
    if (manager == quiet) return std::nullopt;
  }
  return Shield::Kind::Handler;
}

}  // namespace

std::vector<Shield> shields_of(std::span<const Frame> frames) {
  std::vector<Shield> shields;
  for (const Frame& frame : frames) {
    const Code& code = *frame.code;
    for (int32_t index = frame.hidden ? -1 : frame.current().handler; index >= 0;
         index = outer_handler(code, index)) {
      const firesteel::Handler& handler = code.handlers[index];
      // The others are the compiler's own cleanups. torch's `try` statements pass every error on.
      if (code.instructions[handler.start].op != Op::EnterHandler ||
          !(handler.pushes_offset || frame.is_users))
        continue;
      if (const auto kind = handler.pushes_offset ? kind_of_with(frame, handler)
                                                  : kind_of_try(code, handler.start))
        shields.push_back(
            {*kind, static_cast<size_t>(&frame - frames.data()), &code, handler.start});
    }
  }
  return shields;
}

bool Shield::covers(int32_t instruction) const {
  int32_t index = code->instructions[instruction].handler;
  while (index >= 0 && code->handlers[index].start != handler_start)
    index = outer_handler(*code, index);
  return index >= 0;
}

int32_t Shield::last_instruction() const {
  int32_t at = static_cast<int32_t>(code->instructions.size()) - 1;
  while (at > 0 && (code->instructions[at].handler < 0 ||
                    code->handlers[code->instructions[at].handler].start != handler_start))
    --at;
  return at;
}

// A `finally` is compiled once as a handler, and once more for each way out. They share their
// lines.
bool Shield::has_in_its_handler(int32_t line) const {
  const Shield cleanup = {kind, frame, code,
                          code->handlers[code->instructions[handler_start].handler].start};
  for (int32_t at = handler_start + 1; at < std::ssize(code->instructions); ++at) {
    if (code->instructions[at].line == line && cleanup.covers(at)) return true;
  }
  return false;
}

}  // namespace firesteel
