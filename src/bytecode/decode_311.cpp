// CPython 3.11's opcodes.
#include "bytecode/code.h"
// After Python.h.
#include <opcode.h>

#if PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x030C0000
#error "firesteel supports Python 3.11"
#endif

namespace firesteel {
namespace {

using enum Op;

std::span<const uint8_t> bytes_of(PyObject* bytes) {
  return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes)),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes))};
}

std::vector<Ref> refs_of(PyObject* tuple) {
  std::vector<Ref> refs;
  for (PyObject* item : tuple_items(tuple)) refs.push_back(Ref::borrow(item));
  return refs;
}

class Decoder {
 public:
  explicit Decoder(PyCodeObject* source) : source_(source) {}

  Code run() {
    read_signature();
    const Ref bytecode = checked(PyCode_GetCode(source_));
    const std::span<const uint8_t> bytes = bytes_of(bytecode.get());
    std::vector<int32_t> position_of(bytes.size() / 2 + 1);
    int32_t argument = 0, resume_offset = 0;
    for (offset_ = 0; offset_ < std::ssize(bytes) / 2; ++offset_) {
      const auto first = static_cast<int32_t>(code_.instructions.size());
      position_of[offset_] = first;
      const int opcode = bytes[size_t{2} * offset_];
      argument = argument << 8 | bytes[size_t{2} * offset_ + 1];
      if (opcode == EXTENDED_ARG) continue;
      if (opcode == RETURN_GENERATOR) code_.start_offset = offset_ + 1;
      // The interpreter makes cells and generators when it enters the code.
      const bool in_prologue = offset_ < source_->_co_firsttraceable;
      if (!in_prologue) translate(opcode, std::exchange(argument, 0));
      if (std::ssize(code_.instructions) > first) {
        code_.instructions[first].resume_offset = resume_offset;
        resume_offset = offset_ + 1;
      } else if (in_prologue || (opcode == CACHE && resume_offset == offset_)) {
        resume_offset = offset_ + 1;
        argument = 0;
      }
    }
    for (const size_t jump : jumps_) {
      code_.instructions[jump].argument = position_of[code_.instructions[jump].argument];
    }
    read_handlers(position_of);
    return std::move(code_);
  }

 private:
  void read_signature() {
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
    if ((source_->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR)) != 0) {
      code_.unsupported = "it is a coroutine";
    }
  }

  // The table is a run of (start, length, target, depth and flag), in 6-bit digits.
  void read_handlers(const std::vector<int32_t>& position_of) {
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
      const int32_t start = number(), end = start + number(), target = number(), depth = number();
      for (int32_t i = position_of[start];
           i < std::ssize(code_.instructions) && code_.instructions[i].offset < end; ++i) {
        code_.instructions[i].handler = static_cast<int32_t>(code_.handlers.size());
      }
      code_.handlers.push_back({position_of[target], depth >> 1, (depth & 1) != 0});
    }
  }

  Decoder& emit(Op op, int32_t argument = 0) {
    code_.instructions.push_back({.op = op, .argument = argument, .offset = offset_});
    return *this;
  }
  Decoder& apply(Intrinsic intrinsic, int shift = 0) {
    return emit(Apply, static_cast<int32_t>(intrinsic) + shift);
  }
  Decoder& load(Intrinsic intrinsic) {
    return emit(LoadIntrinsic, static_cast<int32_t>(intrinsic));
  }
  Decoder& jump(Op op, int32_t distance) {
    jumps_.push_back(code_.instructions.size());
    return emit(op, offset_ + 1 + distance);
  }
  // a b c -> b c a
  Decoder& lift_third() { return emit(Swap, 2).emit(Swap, 3); }
  // a b c -> c a b
  Decoder& sink_top() { return emit(Swap, 3).emit(Swap, 2); }
  // Calls with the container that a display is filling, `depth` below the operand.
  void fill_display(Intrinsic intrinsic, int32_t depth) {
    emit(Copy, depth + 1).emit(Swap, 2).apply(intrinsic).emit(Pop);
  }

  void translate(int opcode, int32_t argument) {
    if (!(translate_data(opcode, argument) || translate_operator(opcode, argument) ||
          translate_container(opcode, argument) || translate_control(opcode, argument)) &&
        code_.unsupported.empty()) {
      const Ref name = checked(PySequence_GetItem("opcode:opname"_object, opcode));
      code_.unsupported = "it uses the instruction " + std::string(text_of(name.get()));
    }
  }

  bool translate_data(int opcode, int32_t n) {
    switch (opcode) {
      case CACHE:
      case NOP:
      case RESUME:
      case PRECALL: break;
      case POP_TOP: emit(Pop); break;
      case PUSH_NULL: emit(PushNull); break;
      case COPY: emit(Copy, n); break;
      case SWAP: emit(Swap, n); break;
      case LOAD_CONST: emit(LoadConstant, n); break;
      case LOAD_CLOSURE:
      case LOAD_FAST: emit(LoadLocal, n); break;
      case STORE_FAST: emit(StoreLocal, n); break;
      case DELETE_FAST: emit(DeleteLocal, n); break;
      case LOAD_DEREF: emit(LoadCell, n); break;
      case STORE_DEREF: emit(StoreCell, n); break;
      case DELETE_DEREF: emit(DeleteCell, n); break;
      case LOAD_GLOBAL: ((n & 1) != 0 ? emit(PushNull) : *this).emit(LoadGlobal, n >> 1); break;
      case STORE_GLOBAL: emit(StoreGlobal, n); break;
      case DELETE_GLOBAL: emit(DeleteGlobal, n); break;
      case LOAD_ATTR: emit(LoadName, n).apply(Intrinsic::GetAttribute); break;
      case LOAD_METHOD:
        emit(LoadName, n).apply(Intrinsic::GetAttribute).emit(PushNull).emit(Swap, 2);
        break;
      case STORE_ATTR:
        emit(LoadName, n).lift_third().apply(Intrinsic::SetAttribute).emit(Pop);
        break;
      case DELETE_ATTR: emit(LoadName, n).apply(Intrinsic::DeleteAttribute).emit(Pop); break;
      case LOAD_ASSERTION_ERROR: load(Intrinsic::AssertionError); break;
      case LOAD_BUILD_CLASS: load(Intrinsic::BuildClass); break;
      case IMPORT_NAME: emit(LoadName, n).apply(Intrinsic::Import); break;
      case IMPORT_FROM: emit(Copy, 1).emit(LoadName, n).apply(Intrinsic::ImportFrom); break;
      case MAKE_FUNCTION: emit(MakeFunction, n); break;
      default: return false;
    }
    return true;
  }

  bool translate_operator(int opcode, int32_t n) {
    switch (opcode) {
      case UNARY_POSITIVE: apply(Intrinsic::Positive); break;
      case UNARY_NEGATIVE: apply(Intrinsic::Negative); break;
      case UNARY_INVERT: apply(Intrinsic::Invert); break;
      case UNARY_NOT: apply(Intrinsic::Truth).emit(Not); break;
      case BINARY_OP: apply(Intrinsic::Add, n); break;
      case COMPARE_OP: apply(Intrinsic::Less, n); break;
      case IS_OP: n != 0 ? emit(Is).emit(Not) : emit(Is); break;
      case CONTAINS_OP:
        emit(Swap, 2).apply(Intrinsic::Contains);
        if (n != 0) emit(Not);
        break;
      case BINARY_SUBSCR: apply(Intrinsic::GetItem); break;
      case STORE_SUBSCR: lift_third().apply(Intrinsic::SetItem).emit(Pop); break;
      case DELETE_SUBSCR: apply(Intrinsic::DeleteItem).emit(Pop); break;
      case FORMAT_VALUE: {
        constexpr Intrinsic kConversions[] = {Intrinsic::Str, Intrinsic::Repr, Intrinsic::Ascii};
        const bool has_spec = (n & FVS_MASK) != 0;
        if ((n & FVC_MASK) != 0) {
          const int32_t depth = has_spec ? 2 : 1;
          emit(Swap, depth).apply(kConversions[(n & FVC_MASK) - 1]).emit(Swap, depth);
        }
        apply(has_spec ? Intrinsic::FormatWith : Intrinsic::Format);
        break;
      }
      case GET_LEN: emit(Copy, 1).apply(Intrinsic::Length); break;
      case MATCH_SEQUENCE: emit(Copy, 1).apply(Intrinsic::IsSequence); break;
      case MATCH_MAPPING: emit(Copy, 1).apply(Intrinsic::IsMapping); break;
      case MATCH_KEYS: emit(Copy, 2).emit(Copy, 2).apply(Intrinsic::MatchKeys); break;
      case MATCH_CLASS: emit(LoadInteger, n).apply(Intrinsic::MatchClass); break;
      default: return false;
    }
    return true;
  }

  bool translate_container(int opcode, int32_t n) {
    switch (opcode) {
      case BUILD_TUPLE: emit(BuildTuple, n); break;
      case BUILD_LIST: emit(BuildList, n); break;
      case BUILD_SET: emit(BuildSet, n); break;
      case BUILD_MAP: emit(BuildDict, n); break;
      case BUILD_SLICE: emit(BuildSlice, n); break;
      case BUILD_STRING: emit(BuildTuple, n).apply(Intrinsic::Join); break;
      case BUILD_CONST_KEY_MAP: emit(BuildTuple, n + 1).apply(Intrinsic::KeyedDict); break;
      case LIST_APPEND: fill_display(Intrinsic::Append, n); break;
      case LIST_EXTEND: fill_display(Intrinsic::Extend, n); break;
      case SET_ADD: fill_display(Intrinsic::SetAdd, n); break;
      case SET_UPDATE: fill_display(Intrinsic::SetUpdate, n); break;
      case DICT_UPDATE: fill_display(Intrinsic::Update, n); break;
      case MAP_ADD: emit(Copy, n + 2).sink_top().apply(Intrinsic::SetItem).emit(Pop); break;
      case DICT_MERGE:
        emit(Copy, n + 1).emit(Copy, n + 4).apply(Intrinsic::MergeKeywords).emit(Pop);
        break;
      case LIST_TO_TUPLE: apply(Intrinsic::ToTuple); break;
      case UNPACK_SEQUENCE: emit(LoadInteger, n).apply(Intrinsic::Unpack).emit(Spread); break;
      case UNPACK_EX:
        emit(LoadInteger, n & 0xFF)
            .emit(LoadInteger, n >> 8)
            .apply(Intrinsic::UnpackStarred)
            .emit(Spread);
        break;
      case GET_YIELD_FROM_ITER:
      case GET_ITER: apply(Intrinsic::Iterate); break;
      default: return false;
    }
    return true;
  }

  bool translate_control(int opcode, int32_t n) {
    switch (opcode) {
      case JUMP_FORWARD: jump(Jump, n); break;
      case JUMP_BACKWARD:
      case JUMP_BACKWARD_NO_INTERRUPT: jump(Jump, -n); break;
      case POP_JUMP_FORWARD_IF_TRUE: apply(Intrinsic::Truth).jump(JumpIfTrue, n); break;
      case POP_JUMP_BACKWARD_IF_TRUE: apply(Intrinsic::Truth).jump(JumpIfTrue, -n); break;
      case POP_JUMP_FORWARD_IF_FALSE: apply(Intrinsic::Truth).jump(JumpIfFalse, n); break;
      case POP_JUMP_BACKWARD_IF_FALSE: apply(Intrinsic::Truth).jump(JumpIfFalse, -n); break;
      case POP_JUMP_FORWARD_IF_NONE: jump(JumpIfNone, n); break;
      case POP_JUMP_BACKWARD_IF_NONE: jump(JumpIfNone, -n); break;
      case POP_JUMP_FORWARD_IF_NOT_NONE: jump(JumpIfNotNone, n); break;
      case POP_JUMP_BACKWARD_IF_NOT_NONE: jump(JumpIfNotNone, -n); break;
      case JUMP_IF_TRUE_OR_POP:
        emit(Copy, 1).apply(Intrinsic::Truth).jump(JumpIfTrue, n).emit(Pop);
        break;
      case JUMP_IF_FALSE_OR_POP:
        emit(Copy, 1).apply(Intrinsic::Truth).jump(JumpIfFalse, n).emit(Pop);
        break;
      case FOR_ITER:
        emit(Copy, 1).load(Intrinsic::Missing).apply(Intrinsic::Next).jump(JumpIfExhausted, n);
        break;
      case KW_NAMES: keywords_ = n; break;
      case CALL:
        emit(Call, n);
        code_.instructions.back().keywords = std::exchange(keywords_, -1);
        break;
      case CALL_FUNCTION_EX: {
        const int32_t depth = (n & 1) + 1;
        emit(Swap, depth).emit(Copy, depth + 1).apply(Intrinsic::StarArguments).emit(Swap, depth);
        emit(CallUnpacked, n & 1);
        break;
      }
      case RETURN_VALUE: emit(Return); break;
      case YIELD_VALUE: emit(Yield); break;
      // `send` gives (go on, value, receiver), or (False, result) with the receiver gone.
      case SEND: apply(Intrinsic::Send).emit(Spread).jump(JumpIfFalse, n); break;
      case BEFORE_WITH:
        apply(Intrinsic::PrepareWith).emit(Spread).apply(Intrinsic::CallAlone);
        break;
      case WITH_EXCEPT_START: emit(Copy, 4).emit(Copy, 2).apply(Intrinsic::ExitWithError); break;
      case PUSH_EXC_INFO: emit(EnterHandler); break;
      case POP_EXCEPT: emit(LeaveHandler); break;
      case CHECK_EXC_MATCH: emit(Copy, 2).emit(Swap, 2).apply(Intrinsic::ExceptionMatches); break;
      case RERAISE: emit(Reraise); break;
      case RAISE_VARARGS:
        if (n > 0) apply(n == 1 ? Intrinsic::ToException : Intrinsic::WithCause);
        emit(Raise, n > 0 ? 1 : 0);
        break;
      default: return false;
    }
    return true;
  }

  PyCodeObject* source_;
  Code code_;
  int32_t offset_ = 0;
  int32_t keywords_ = -1;
  std::vector<size_t> jumps_;
};

}  // namespace

const Code& decode(PyObject* code) {
  static const Py_ssize_t slot =
      _PyEval_RequestCodeExtraIndex([](void* decoded) { delete static_cast<Code*>(decoded); });
  void* decoded = nullptr;
  checked(_PyCode_GetExtra(code, slot, &decoded));
  if (decoded == nullptr) {
    decoded = new Code(Decoder(reinterpret_cast<PyCodeObject*>(code)).run());
    checked(_PyCode_SetExtra(code, slot, decoded));
  }
  return *static_cast<Code*>(decoded);
}

}  // namespace firesteel
