// The opcodes that only some of the supported CPythons have.
#include "bytecode/decoder.h"
// After Python.h.
#include <opcode.h>

namespace firesteel {
namespace {

using enum Op;

constexpr Intrinsic kConversions[] = {Intrinsic::Str, Intrinsic::Repr, Intrinsic::Ascii};

// Operands of CALL_INTRINSIC_1.
[[maybe_unused]] constexpr int32_t kStopIterationError = 3, kUnaryPositive = 5, kListToTuple = 6;

}  // namespace

bool Decoder::converts_stop_iteration([[maybe_unused]] int32_t offset) const {
#if PY_MINOR_VERSION >= 12
  return opcode_at(offset) == CALL_INTRINSIC_1 && operand_at(offset) == kStopIterationError;
#else
  return false;
#endif
}

bool Decoder::translate_by_version(int opcode, int32_t n) {
  switch (opcode) {
#if PY_MINOR_VERSION == 11
    case PRECALL: break;
    case LOAD_METHOD: load_attribute(n, true); break;
    case UNARY_POSITIVE: apply(Intrinsic::Positive); break;
    case LIST_TO_TUPLE: apply(Intrinsic::ToTuple); break;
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
#endif

#if PY_MINOR_VERSION <= 12
    case LOAD_CLOSURE: emit(LoadLocal, n); break;
    case KW_NAMES: keywords_ = n; break;
    case FORMAT_VALUE: {
      const bool has_spec = (n & FVS_MASK) != 0;
      if ((n & FVC_MASK) != 0) {
        const int32_t depth = has_spec ? 2 : 1;
        emit(Swap, depth).apply(kConversions[(n & FVC_MASK) - 1]).emit(Swap, depth);
      }
      apply(has_spec ? Intrinsic::FormatWith : Intrinsic::Format);
      break;
    }
#endif

#if PY_MINOR_VERSION <= 13
    case LOAD_ASSERTION_ERROR: load(Intrinsic::AssertionError); break;
    case BINARY_SUBSCR: apply(Intrinsic::GetItem); break;
    case BUILD_CONST_KEY_MAP: emit(BuildTuple, n + 1).apply(Intrinsic::KeyedDict); break;
    case BEFORE_WITH: apply(Intrinsic::PrepareWith).emit(Spread).apply(Intrinsic::CallAlone); break;
#endif

#if PY_MINOR_VERSION == 12 || PY_MINOR_VERSION == 13
    case RETURN_CONST: emit(LoadConstant, n).emit(Return); break;
#endif

#if PY_MINOR_VERSION >= 12
    case LOAD_FAST_CHECK: emit(LoadLocal, n); break;
    case LOAD_FAST_AND_CLEAR: emit(TakeLocal, n); break;
    case POP_JUMP_IF_TRUE: apply(Intrinsic::Truth).jump(JumpIfTrue, n); break;
    case POP_JUMP_IF_FALSE: apply(Intrinsic::Truth).jump(JumpIfFalse, n); break;
    case POP_JUMP_IF_NONE: jump(JumpIfNone, n); break;
    case POP_JUMP_IF_NOT_NONE: jump(JumpIfNotNone, n); break;
    case BINARY_SLICE: emit(BuildSlice, 2).apply(Intrinsic::GetItem); break;
    case STORE_SLICE: emit(BuildSlice, 2).lift_third().apply(Intrinsic::SetItem).emit(Pop); break;
    case END_FOR: emit(Pop); break;
    case END_SEND: emit(Swap, 2).emit(Pop); break;
    case LOAD_SUPER_ATTR:
      (n & 2) != 0 ? emit(Call, 1) : emit(Pop).emit(Pop).emit(PushNull).emit(Call, 0);
      load_attribute(n >> 2, (n & 1) != 0);
      break;
    case CLEANUP_THROW:
      emit(Copy, 1).load(Intrinsic::StopIteration).apply(Intrinsic::ExceptionMatches);
      emit(JumpIfTrue, static_cast<int32_t>(code_.instructions.size()) + 2).emit(Reraise);
      apply(Intrinsic::StopValue).emit(Swap, 2).emit(Pop);
      break;
    case CALL_INTRINSIC_1:
      if (n == kStopIterationError) return true;
      if (n != kUnaryPositive && n != kListToTuple) return false;
      apply(n == kListToTuple ? Intrinsic::ToTuple : Intrinsic::Positive);
      break;
#endif

#if PY_MINOR_VERSION >= 13
    case TO_BOOL: apply(Intrinsic::Truth); break;
    case LOAD_FAST_LOAD_FAST: emit(LoadLocal, n >> 4).emit(LoadLocal, n & 15); break;
    case STORE_FAST_LOAD_FAST: emit(StoreLocal, n >> 4).emit(LoadLocal, n & 15); break;
    case STORE_FAST_STORE_FAST: emit(StoreLocal, n >> 4).emit(StoreLocal, n & 15); break;
    case SET_FUNCTION_ATTRIBUTE: emit(SetFunctionPart, n); break;
    case CONVERT_VALUE: apply(kConversions[n - 1]); break;
    case FORMAT_SIMPLE: apply(Intrinsic::Format); break;
    case FORMAT_WITH_SPEC: apply(Intrinsic::FormatWith); break;
    case CALL_KW:
      // The instruction before has loaded the names.
      keywords_ = code_.instructions.back().argument;
      emit(Pop).call(n);
      break;
#endif

#if PY_MINOR_VERSION >= 14
    case NOT_TAKEN: break;
    case POP_ITER: emit(Pop); break;
    case LOAD_SMALL_INT: emit(LoadInteger, n); break;
    case LOAD_FAST_BORROW: emit(LoadLocal, n); break;
    case LOAD_FAST_BORROW_LOAD_FAST_BORROW: emit(LoadLocal, n >> 4).emit(LoadLocal, n & 15); break;
    case LOAD_COMMON_CONSTANT: {
      constexpr Intrinsic kConstants[] = {Intrinsic::AssertionError, Intrinsic::NotImplementedError,
                                          Intrinsic::ToTuple, Intrinsic::All, Intrinsic::Any};
      if (n >= std::ssize(kConstants)) return false;
      load(kConstants[n]);
      break;
    }
    case LOAD_SPECIAL:
      if (n > 1) return false;  // For `async with`.
      emit(LoadInteger, n).apply(Intrinsic::ContextMethod).mark_as_callee();
      break;
#endif
    default: return false;
  }
  return true;
}

}  // namespace firesteel
