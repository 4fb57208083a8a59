#include <bit>

#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/interpreter.h"
#include "interpreter/protocols.h"

namespace firesteel {

Val Interpreter::pop() {
  Vals& slots = frames_.back().slots;
  consumed_.push_back(std::move(slots.back()));
  slots.pop_back();
  return consumed_.back();
}

Vals Interpreter::pop(size_t count) {
  Vals values(count);
  while (count > 0) values[--count] = pop();
  return values;
}

void Interpreter::execute(const Instruction& instruction) {
  Frame& frame = frames_.back();
  Vals& stack = frame.slots;
  const int32_t n = instruction.argument;
  switch (instruction.op) {
    case Op::Pop: stack.pop_back(); break;
    case Op::PushNull: stack.emplace_back(); break;
    case Op::Copy: give(stack.end()[-n]); break;
    case Op::Swap: std::swap(stack.back(), stack.end()[-n]); break;
    case Op::LoadConstant: give(recording.constant(frame.code->constants[n])); break;
    case Op::LoadName: give(recording.constant(frame.code->names[n])); break;
    case Op::LoadInteger: give(recording.integer(n)); break;
    case Op::LoadIntrinsic: give(recording.constant(object_of(Intrinsic(n)))); break;
    case Op::LoadLocal:
    case Op::StoreLocal:
    case Op::DeleteLocal:
    case Op::LoadCell:
    case Op::StoreCell:
    case Op::DeleteCell: access_variable(instruction); break;
    case Op::TakeLocal: give(std::exchange(frame.variable(n), {})); break;
    case Op::MakeCell:
      frame.variable(n) = recording.make(ObjectKind::Cell, &PyCell_Type, {frame.variable(n)});
      break;
    case Op::LoadGlobal:
    case Op::StoreGlobal:
    case Op::DeleteGlobal: access_global(instruction); break;
    case Op::Jump:
    case Op::JumpIfTrue:
    case Op::JumpIfFalse:
    case Op::JumpIfNone:
    case Op::JumpIfNotNone:
    case Op::JumpIfExhausted: jump(instruction); break;
    case Op::Is: {
      const Vals pair = pop(2);
      give(recording.boolean(are_identical(recording, pair[0], pair[1])));
      break;
    }
    case Op::Not: give(recording.boolean(pop()->is(Py_False))); break;
    case Op::BuildTuple:
    case Op::BuildList:
    case Op::BuildSet:
    case Op::BuildDict:
    case Op::BuildSlice: build(instruction); break;
    case Op::MakeFunction: make_function(); break;
    case Op::SetFunctionPart: set_function_part(n); break;
    case Op::Spread: {
      const Val tuple = pop();
      complete(recording, tuple);
      stack.insert(stack.end(), tuple->items().rbegin(), tuple->items().rend());
      break;
    }
    case Op::Apply: call(object_of(Intrinsic(n)), pop(operands_of(Intrinsic(n)))); break;
    case Op::Call: call_from_stack(instruction); break;
    case Op::CallUnpacked: call_unpacked(); break;
    case Op::Return: leave_frame(pop()); break;
    case Op::Yield: suspend_generator(); break;
    case Op::Raise:
      if (n != 0) {
        raise(pop());
      } else if (const Val active = handled_exception(); active->is(Py_None)) {
        raise(PyExc_RuntimeError, "No active exception to reraise");
      } else {
        unwind(active, false);
      }
      break;
    case Op::Reraise: unwind(pop(), false); break;
    case Op::EnterHandler: {
      const Val exception = pop();
      const Val previous = std::exchange(stack[kFrameHandled], exception);
      stack.insert(stack.end(), {previous ? previous : recording.none(), exception});
      break;
    }
    case Op::LeaveHandler: {
      const Val previous = pop();
      stack[kFrameHandled] = previous->is(Py_None) ? Val() : previous;
      break;
    }
  }
}

void Interpreter::access_variable(const Instruction& instruction) {
  Frame& frame = frames_.back();
  const Op op = instruction.op;
  const auto index = static_cast<size_t>(instruction.argument);
  const bool in_cell = op == Op::LoadCell || op == Op::StoreCell || op == Op::DeleteCell;
  Val value;
  if (op == Op::StoreLocal || op == Op::StoreCell) {
    value = pop();
  } else if (Val old =
                 in_cell ? read_cell(recording, frame.variable(index)) : frame.variable(index);
             !old) {
    const std::string name(text_of(frame.code->variable_names[index].get()));
    if (frame.code->variables[index] == Variable::Free) {
      raise(PyExc_NameError, "cannot access free variable '" + name +
                                 "' where it is not associated with a value in enclosing scope");
    } else {
      raise(PyExc_UnboundLocalError,
            "cannot access local variable '" + name + "' where it is not associated with a value");
    }
    return;
  } else if (op == Op::LoadLocal || op == Op::LoadCell) {
    if (old->is_unread()) old = frame.variable(index) = recording.input(old->in_register);
    give(std::move(old));
    return;
  }
  if (in_cell) {
    write_cell(recording, frame.variable(index), value);
  } else {
    frame.variable(index) = std::move(value);
  }
}

void Interpreter::access_global(const Instruction& instruction) {
  Frame& frame = frames_.back();
  PyObject* name = frame.code->names[instruction.argument].get();
  if (frame.hidden) {
    // The prelude never changes, and keeps its own copy of the built-ins.
    PyObject* found = PyDict_GetItem(real_globals(frame.slots[kFrameFunction]), name);
    give(recording.constant(
        found != nullptr ? found : PyDict_GetItem(FIRESTEEL_PRELUDE "BUILTINS"_object, name)));
    return;
  }
  const Key key = name_key(recording, name);
  const Val scope = globals_of(frame);
  if (instruction.op == Op::StoreGlobal) return set_entry(recording, scope, key, pop());
  Val value = find_entry(recording, scope, key);
  if (!value && instruction.op == Op::LoadGlobal)
    value = find_entry(recording, builtins_of(frame), key);
  if (!value) {
    const Val error = recording.make(
        ObjectKind::Instance, as_type(PyExc_NameError),
        {recording.string("name '" + std::string(text_of(name)) + "' is not defined")});
    write_field(recording, error, recording.constant("builtins:NameError.name"_object), key.value);
    raise(error);
  } else if (instruction.op == Op::LoadGlobal) {
    give(value);
  } else {
    set_entry(recording, scope, key, {});
  }
}

void Interpreter::jump(const Instruction& instruction) {
  bool taken = true;
  switch (instruction.op) {
    case Op::JumpIfTrue: taken = pop()->is(Py_True); break;
    case Op::JumpIfFalse: taken = pop()->is(Py_False); break;
    case Op::JumpIfNone: taken = pop()->is(Py_None); break;
    case Op::JumpIfNotNone: taken = !pop()->is(Py_None); break;
    case Op::JumpIfExhausted:
      taken = frames_.back().slots.back() == recording.missing();
      if (taken) pop(2);
      break;
    default: break;
  }
  Frame& frame = frames_.back();
  if (frame.is_users && instruction.op != Op::Jump && instruction.op != Op::JumpIfExhausted)
    recording.note_branch();
  note_jump(instruction, taken);
  if (taken) frame.next_instruction = instruction.argument;
}

void Interpreter::build(const Instruction& instruction) {
  const Op op = instruction.op;
  Vals items = pop(static_cast<size_t>(instruction.argument) * (op == Op::BuildDict ? 2 : 1));
  if (op == Op::BuildTuple) {
    give(recording.tuple(std::move(items)));
  } else if (op == Op::BuildList) {
    give(recording.list(std::move(items)));
  } else if (op == Op::BuildSlice) {
    call(as_object(&PySlice_Type), std::move(items));
  } else if (items.empty()) {
    give(op == Op::BuildSet ? new_set(recording) : new_dict(recording));
  } else {
    call(op == Op::BuildSet ? FIRESTEEL_PRELUDE "set_display"_object
                            : FIRESTEEL_PRELUDE "dict_display"_object,
         {recording.tuple(std::move(items))});
  }
}

void Interpreter::make_function() {
  Vals parts(kFunctionParts);
  parts[kCode] = pop();
  parts[kGlobals] = globals();
  parts[kBuiltins] = builtins();
  give(recording.make(ObjectKind::Function, &PyFunction_Type, std::move(parts)));
}

void Interpreter::set_function_part(int32_t flag) {
  constexpr FunctionPart kByBit[] = {kDefaults, kKeywordDefaults, kAnnotations, kClosure,
                                     kAnnotations};
  const Val function = pop();
  function->items()[kByBit[std::countr_zero(static_cast<uint32_t>(flag))]] = pop();
  give(function);
}

void Interpreter::call_from_stack(const Instruction& instruction) {
  Vals values = pop(instruction.argument + 2);
  const ptrdiff_t first = values[0] && values[1] ? 1 : 2;
  Val callee = std::move(values[values[0] ? 0 : 1]);
  values.erase(values.begin(), values.begin() + first);
  call({std::move(callee), std::move(values),
        instruction.keywords < 0 ? Ref() : frames_.back().code->constants[instruction.keywords]});
}

void Interpreter::call_unpacked() {
  const Val keywords = pop();
  const Val positional = pop();
  complete(recording, positional);
  const Vals below = pop(2);
  Call unpacked = {below[below[0] ? 0 : 1], positional->items()};
  if (!keywords || add_keywords(recording, unpacked, keywords)) {
    call(std::move(unpacked));
  } else {
    call_directly({recording.constant(FIRESTEEL_PRELUDE "call_natively"_object),
                   {unpacked.callee, positional, keywords}});
  }
}

}  // namespace firesteel
