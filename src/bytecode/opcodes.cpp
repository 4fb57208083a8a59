// The opcodes that every supported CPython has, although not always with the same meaning.
#include "bytecode/decoder.h"
// After Python.h.
#include <opcode.h>

namespace firesteel {

using enum Op;

// Between the callee and its arguments lie so many slots, which hold null in place of `self`.
constexpr int32_t kAboveCallee = since_python(13) ? 1 : 0;

// Calls with the container that a display is filling, `depth` below the operand.
void Decoder::fill_display(Intrinsic intrinsic, int32_t depth) {
  emit(Copy, depth + 1).emit(Swap, 2).apply(intrinsic).emit(Pop);
}

void Decoder::mark_as_callee() {
  emit(PushNull);
  if (kAboveCallee == 0) emit(Swap, 2);
}

void Decoder::load_attribute(int32_t name, bool as_method) {
  emit(LoadName, name).apply(Intrinsic::GetAttribute);
  if (as_method) mark_as_callee();
}

void Decoder::call(int32_t arguments) {
  emit(Call, arguments);
  code_.instructions.back().keywords = std::exchange(keywords_, -1);
}

bool Decoder::translate_data(int opcode, int32_t n) {
  switch (opcode) {
    case CACHE:
    case NOP:
    case RESUME: break;
    case POP_TOP: emit(Pop); break;
    case PUSH_NULL: emit(PushNull); break;
    case COPY: emit(Copy, n); break;
    case SWAP: emit(Swap, n); break;
    case LOAD_CONST: emit(LoadConstant, n); break;
    case LOAD_FAST: emit(LoadLocal, n); break;
    case STORE_FAST: emit(StoreLocal, n); break;
    case DELETE_FAST: emit(DeleteLocal, n); break;
    case MAKE_CELL: emit(MakeCell, n); break;
    case LOAD_DEREF: emit(LoadCell, n); break;
    case STORE_DEREF: emit(StoreCell, n); break;
    case DELETE_DEREF: emit(DeleteCell, n); break;
    case LOAD_GLOBAL:
      emit(LoadGlobal, n >> 1);
      if ((n & 1) != 0) mark_as_callee();
      break;
    case STORE_GLOBAL: emit(StoreGlobal, n); break;
    case DELETE_GLOBAL: emit(DeleteGlobal, n); break;
    case LOAD_ATTR:
      since_python(12) ? load_attribute(n >> 1, (n & 1) != 0) : load_attribute(n, false);
      break;
    case STORE_ATTR: emit(LoadName, n).lift_third().apply(Intrinsic::SetAttribute).emit(Pop); break;
    case DELETE_ATTR: emit(LoadName, n).apply(Intrinsic::DeleteAttribute).emit(Pop); break;
    case LOAD_BUILD_CLASS: load(Intrinsic::BuildClass); break;
    case IMPORT_NAME: emit(LoadName, n).apply(Intrinsic::Import); break;
    case IMPORT_FROM: emit(Copy, 1).emit(LoadName, n).apply(Intrinsic::ImportFrom); break;
    case MAKE_FUNCTION:
      emit(MakeFunction);
      for (int32_t flag = 8; flag > 0 && !since_python(13); flag >>= 1) {
        if ((n & flag) != 0) emit(SetFunctionPart, flag);
      }
      break;
    default: return false;
  }
  return true;
}

bool Decoder::translate_operator(int opcode, int32_t n) {
  switch (opcode) {
    case UNARY_NEGATIVE: apply(Intrinsic::Negative); break;
    case UNARY_INVERT: apply(Intrinsic::Invert); break;
    case UNARY_NOT: apply(Intrinsic::Truth).emit(Not); break;
    case BINARY_OP:
      n > NB_INPLACE_XOR ? apply(Intrinsic::GetItem) : apply(Intrinsic::Add, n);
      break;
    case COMPARE_OP:
      apply(Intrinsic::Less, n >> (since_python(13) ? 5 : since_python(12) ? 4 : 0));
      if (since_python(13) && (n & 16) != 0) apply(Intrinsic::Truth);
      break;
    case IS_OP: n != 0 ? emit(Is).emit(Not) : emit(Is); break;
    case CONTAINS_OP:
      emit(Swap, 2).apply(Intrinsic::Contains);
      if (n != 0) emit(Not);
      break;
    case STORE_SUBSCR: lift_third().apply(Intrinsic::SetItem).emit(Pop); break;
    case DELETE_SUBSCR: apply(Intrinsic::DeleteItem).emit(Pop); break;
    case GET_LEN: emit(Copy, 1).apply(Intrinsic::Length); break;
    case MATCH_SEQUENCE: emit(Copy, 1).apply(Intrinsic::IsSequence); break;
    case MATCH_MAPPING: emit(Copy, 1).apply(Intrinsic::IsMapping); break;
    case MATCH_KEYS: emit(Copy, 2).emit(Copy, 2).apply(Intrinsic::MatchKeys); break;
    case MATCH_CLASS: emit(LoadInteger, n).apply(Intrinsic::MatchClass); break;
    default: return false;
  }
  return true;
}

bool Decoder::translate_container(int opcode, int32_t n) {
  switch (opcode) {
    case BUILD_TUPLE: emit(BuildTuple, n); break;
    case BUILD_LIST: emit(BuildList, n); break;
    case BUILD_SET: emit(BuildSet, n); break;
    case BUILD_MAP: emit(BuildDict, n); break;
    case BUILD_SLICE: emit(BuildSlice, n); break;
    case BUILD_STRING: emit(BuildTuple, n).apply(Intrinsic::Join); break;
    case LIST_APPEND: fill_display(Intrinsic::Append, n); break;
    case LIST_EXTEND: fill_display(Intrinsic::Extend, n); break;
    case SET_ADD: fill_display(Intrinsic::SetAdd, n); break;
    case SET_UPDATE: fill_display(Intrinsic::SetUpdate, n); break;
    case DICT_UPDATE: fill_display(Intrinsic::Update, n); break;
    case MAP_ADD: emit(Copy, n + 2).sink_top().apply(Intrinsic::SetItem).emit(Pop); break;
    case DICT_MERGE:
      emit(Copy, n + 1).emit(Copy, n + 4 + kAboveCallee).apply(Intrinsic::MergeKeywords).emit(Pop);
      break;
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

bool Decoder::translate_control(int opcode, int32_t n) {
  switch (opcode) {
    case JUMP_FORWARD: jump(Jump, n); break;
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT: jump(Jump, -n); break;
    case FOR_ITER:
      // The jump passes over the instructions that would pop the iterator.
      emit(Copy, 1)
          .load(Intrinsic::Missing)
          .apply(Intrinsic::Next)
          .jump(JumpIfExhausted, n + (since_python(13)   ? 2
                                      : since_python(12) ? 1
                                                         : 0));
      break;
    case CALL: call(n); break;
    case CALL_FUNCTION_EX:
      if (!since_python(14) && (n & 1) == 0) emit(PushNull);
      emit(Swap, 2).emit(Copy, 3 + kAboveCallee).apply(Intrinsic::StarArguments).emit(Swap, 2);
      emit(CallUnpacked);
      break;
    case RETURN_VALUE: emit(Return); break;
    case YIELD_VALUE:
      emit(Yield);
      break;
      // `send` gives (go on, value, receiver), or (False, result) with the receiver gone. So
      // the jump passes over END_SEND.
    case SEND:
      apply(Intrinsic::Send).emit(Spread).jump(JumpIfFalse, n + (since_python(12) ? 1 : 0));
      break;
    case WITH_EXCEPT_START:
      emit(Copy, since_python(14) ? 5 : 4).emit(Copy, 2).apply(Intrinsic::ExitWithError);
      break;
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

}  // namespace firesteel
