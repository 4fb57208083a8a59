#include "bytecode/decoder.h"
// After Python.h.
#include <opcode.h>

#include <memory>

#include "bytecode/internals.h"

namespace firesteel {
namespace {

std::span<const uint8_t> bytes_of(PyObject* bytes) {
  return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes)),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes))};
}

std::vector<Ref> refs_of(PyObject* tuple) {
  std::vector<Ref> refs;
  for (PyObject* item : tuple_items(tuple)) refs.push_back(Ref::borrow(item));
  return refs;
}

}  // namespace

Decoder::Decoder(PyCodeObject* source)
    : source_(source),
      bytecode_(checked(PyCode_GetCode(source))),
      bytes_(bytes_of(bytecode_.get())) {}

Code Decoder::run() {
  read_signature();
  std::vector<int32_t> position_of(bytes_.size() / 2 + 1);
  int32_t argument = 0, resume_offset = 0;
  for (offset_ = 0; offset_ < std::ssize(bytes_) / 2; ++offset_) {
    const auto first = static_cast<int32_t>(code_.instructions.size());
    position_of[offset_] = first;
    const int opcode = opcode_at(offset_);
    argument = argument << 8 | operand_at(offset_);
    if (opcode == EXTENDED_ARG) continue;
    if (opcode == RETURN_GENERATOR) code_.start_offset = offset_ + 1;
    // The interpreter makes cells and generators when it enters the code.
    const bool in_prologue = offset_ < source_->_co_firsttraceable;
    const int32_t n = std::exchange(argument, 0);
    const bool is_known = in_prologue || translate_data(opcode, n) ||
                          translate_operator(opcode, n) || translate_container(opcode, n) ||
                          translate_control(opcode, n) || translate_by_version(opcode, n);
    if (!is_known && code_.is_supported()) {
      const Ref name = checked(PySequence_GetItem("opcode:opname"_object, opcode));
      code_.unknown_opcode = text_of(name.get());
    }
    if (std::ssize(code_.instructions) > first) {
      code_.instructions[first].resume_offset = resume_offset;
      resume_offset = offset_ + 1;
    } else if (in_prologue || (opcode == CACHE && resume_offset == offset_)) {
      resume_offset = offset_ + 1;
    }
  }
  for (const size_t jump : jumps_) {
    code_.instructions[jump].argument = position_of[code_.instructions[jump].argument];
  }
  read_handlers(position_of);
  read_lines();
  return std::move(code_);
}

void Decoder::read_signature() {
  code_.constants = refs_of(source_->co_consts);
  code_.names = refs_of(source_->co_names);
  code_.variable_names = refs_of(source_->co_localsplusnames);
  for (const uint8_t kind : bytes_of(source_->co_localspluskinds)) {
    constexpr uint8_t kCell = 0x40, kFree = 0x80;
    code_.variables.push_back((kind & kFree) != 0   ? Variable::Free
                              : (kind & kCell) != 0 ? Variable::Cell
                                                    : Variable::Local);
  }
  code_.positional = source_->co_argcount;
  code_.positional_only = source_->co_posonlyargcount;
  code_.keyword_only = source_->co_kwonlyargcount;
  code_.takes_rest = (source_->co_flags & CO_VARARGS) != 0;
  code_.takes_keywords = (source_->co_flags & CO_VARKEYWORDS) != 0;
  code_.is_generator = (source_->co_flags & CO_GENERATOR) != 0;
  code_.is_coroutine =
      (source_->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR)) != 0;
}

void Decoder::read_lines() {
  const Ref ranges = checked(PyObject_CallMethodNoArgs(as_object(source_), "co_lines"_id));
  auto instruction = code_.instructions.begin();
  int32_t line = source_->co_firstlineno;
  while (const Ref range = Ref::steal(PyIter_Next(ranges.get()))) {
    const std::span<PyObject* const> parts = tuple_items(range.get());  // Start, end and line.
    if (parts[2] != Py_None) line = static_cast<int32_t>(PyLong_AsLong(parts[2]));
    const int64_t end = PyLong_AsLong(parts[1]) / 2;
    for (; instruction != code_.instructions.end() && instruction->offset < end; ++instruction)
      instruction->line = line;
  }
}

// The table is a run of (start, length, handler, depth and flag), in 6-bit digits.
void Decoder::read_handlers(const std::vector<int32_t>& position_of) {
  const std::span<const uint8_t> table = bytes_of(source_->co_exceptiontable);
  size_t cursor = 0;
  const auto number = [&] {
    int32_t value = 0;
    do {
      value = value << 6 | (table[cursor] & 63);
    } while ((table[cursor++] & 64) != 0);
    return value;
  };
  while (cursor < table.size()) {
    const int32_t start = number(), end = start + number(), handler = number(), depth = number();
    // The interpreter does that itself, as it leaves the frame.
    if (converts_stop_iteration(handler)) continue;
    for (int32_t i = position_of[start];
         i < std::ssize(code_.instructions) && code_.instructions[i].offset < end; ++i) {
      code_.instructions[i].handler = static_cast<int32_t>(code_.handlers.size());
    }
    code_.handlers.push_back({position_of[handler], depth >> 1, (depth & 1) != 0});
  }
}

Decoder& Decoder::emit(Op op, int32_t argument) {
  code_.instructions.push_back({.op = op, .argument = argument, .offset = offset_});
  return *this;
}

Decoder& Decoder::apply(Intrinsic intrinsic, int shift) {
  return emit(Op::Apply, static_cast<int32_t>(intrinsic) + shift);
}

Decoder& Decoder::load(Intrinsic intrinsic) {
  return emit(Op::LoadIntrinsic, static_cast<int32_t>(intrinsic));
}

Decoder& Decoder::jump(Op op, int32_t distance) {
  jumps_.push_back(code_.instructions.size());
  int32_t next = offset_ + 1;
  while (next < std::ssize(bytes_) / 2 && opcode_at(next) == CACHE) ++next;
  return emit(op, next + distance);
}

const Code& decode(PyObject* code) {
  void* decoded = attachment_of(code);
  if (decoded == nullptr) {
    auto made = std::make_unique<Code>(Decoder(reinterpret_cast<PyCodeObject*>(code)).run());
    attach(code, made.get(), [](void* old) { delete static_cast<Code*>(old); });
    decoded = made.release();
  }
  return *static_cast<Code*>(decoded);
}

}  // namespace firesteel
