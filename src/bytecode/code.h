// Python code in the interpreter's own instruction set, which is the same for every CPython.
//
// Between two CPython instructions the stack is exactly CPython's, so that a frame can be handed
// to CPython there. Whatever may run other code is a call, and leaves one result on the stack.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bytecode/version.h"
#include "python/ref.h"

namespace firesteel {

// clang-format off
enum class Op : uint8_t {
  Pop, PushNull, Copy, Swap,
  LoadConstant, LoadName, LoadInteger, LoadIntrinsic,
  LoadLocal, StoreLocal, DeleteLocal,
  TakeLocal,  // Moves a variable to the stack, even if it is unbound.
  MakeCell,
  LoadCell, StoreCell, DeleteCell,
  LoadGlobal, StoreGlobal, DeleteGlobal,
  // Conditional jumps pop their operand. Those on truth take a bool.
  Jump, JumpIfTrue, JumpIfFalse, JumpIfNone, JumpIfNotNone,
  JumpIfExhausted,  // Pops the marker and the iterator only when it jumps.
  Is, Not,
  BuildTuple, BuildList, BuildSet, BuildDict, BuildSlice,
  MakeFunction, SetFunctionPart,
  Spread,  // Replaces a tuple by its items, the first on top.
  Apply,   // Calls an intrinsic.
  // Below the arguments lie the callee and null, in either order, or the callee and `self`.
  Call,
  CallUnpacked,  // Takes a tuple, and a dict or null.
  Return, Yield,
  Raise, Reraise, EnterHandler, LeaveHandler,
};

// name, the object that it is, operands.
#define FIRESTEEL_INTRINSICS(X)                                                                    \
  X(GetAttribute, "builtins:getattr", 2) X(SetAttribute, "builtins:setattr", 3)                    \
  X(DeleteAttribute, "builtins:delattr", 2) X(GetItem, "operator:getitem", 2)                      \
  X(SetItem, "operator:setitem", 3) X(DeleteItem, "operator:delitem", 2)                           \
  X(Contains, "operator:contains", 2) X(Truth, "operator:truth", 1) X(Length, "builtins:len", 1)   \
  X(Positive, "operator:pos", 1) X(Negative, "operator:neg", 1) X(Invert, "operator:invert", 1)    \
  X(Iterate, "builtins:iter", 1) X(Next, "builtins:next", 2) X(CallAlone, "operator:call", 1)      \
  X(Str, "builtins:str", 1) X(Repr, "builtins:repr", 1) X(Ascii, "builtins:ascii", 1)              \
  X(Format, "builtins:format", 1) X(FormatWith, "builtins:format", 2)                              \
  X(ToTuple, "builtins:tuple", 1) X(Append, "builtins:list.append", 2)                             \
  X(SetAdd, "builtins:set.add", 2) X(SetUpdate, "builtins:set.update", 2)                          \
  X(AssertionError, "builtins:AssertionError", 0) X(BuildClass, "builtins:__build_class__", 0)     \
  X(NotImplementedError, "builtins:NotImplementedError", 0)                                        \
  X(StopIteration, "builtins:StopIteration", 0) X(StopValue, FIRESTEEL_PRELUDE "stop_value", 1)    \
  X(All, "builtins:all", 1) X(Any, "builtins:any", 1)                                              \
  X(ContextMethod, FIRESTEEL_PRELUDE "context_method", 2)                                          \
  X(Missing, FIRESTEEL_PRELUDE "MISSING", 0) X(Join, FIRESTEEL_PRELUDE "join_strings", 1)          \
  X(Extend, FIRESTEEL_PRELUDE "extend_display", 2) X(Update, FIRESTEEL_PRELUDE "update_display", 2) \
  X(MergeKeywords, FIRESTEEL_PRELUDE "merge_keywords", 3)                                          \
  X(StarArguments, FIRESTEEL_PRELUDE "star_arguments", 2)                                          \
  X(KeyedDict, FIRESTEEL_PRELUDE "keyed_dict", 1) X(Unpack, FIRESTEEL_PRELUDE "unpack", 2)         \
  X(UnpackStarred, FIRESTEEL_PRELUDE "unpack_starred", 3) X(Send, FIRESTEEL_PRELUDE "send", 2)     \
  X(PrepareWith, FIRESTEEL_PRELUDE "prepare_with", 1)                                              \
  X(ExitWithError, FIRESTEEL_PRELUDE "exit_with_error", 2)                                         \
  X(ExceptionMatches, FIRESTEEL_PRELUDE "exception_matches", 2)                                    \
  X(ToException, FIRESTEEL_PRELUDE "to_exception", 1)                                              \
  X(WithCause, FIRESTEEL_PRELUDE "with_cause", 2) X(Import, FIRESTEEL_PRELUDE "import_name", 3)    \
  X(ImportFrom, FIRESTEEL_PRELUDE "import_from", 2)                                                \
  X(IsSequence, FIRESTEEL_PRELUDE "is_sequence", 1) X(IsMapping, FIRESTEEL_PRELUDE "is_mapping", 1) \
  X(MatchKeys, FIRESTEEL_PRELUDE "match_keys", 2) X(MatchClass, FIRESTEEL_PRELUDE "match_class", 4)

// name, special method, symbol. In the order of CPython's operand, as are the comparisons.
#define FIRESTEEL_BINARY_OPERATORS(X)                                                              \
  X(Add, "add", "+") X(And, "and", "&") X(FloorDivide, "floordiv", "//")                           \
  X(ShiftLeft, "lshift", "<<") X(MatrixMultiply, "matmul", "@") X(Multiply, "mul", "*")            \
  X(Remainder, "mod", "%") X(Or, "or", "|") X(Power, "pow", "**") X(ShiftRight, "rshift", ">>")    \
  X(Subtract, "sub", "-") X(Divide, "truediv", "/") X(Xor, "xor", "^")

// name, special method, its reflection, symbol.
#define FIRESTEEL_COMPARISONS(X)                                                                   \
  X(Less, "lt", "gt", "<") X(LessEqual, "le", "ge", "<=") X(Equal, "eq", "eq", "==")               \
  X(NotEqual, "ne", "ne", "!=") X(Greater, "gt", "lt", ">") X(GreaterEqual, "ge", "le", ">=")

// clang-format on

#define FIRESTEEL_PRELUDE "firesteel._prelude:"

enum class Intrinsic : uint8_t {
#define FIRESTEEL_AS_NAMED(name, ...) name,
#define FIRESTEEL_IN_PLACE(name, ...) name##InPlace,
  FIRESTEEL_INTRINSICS(FIRESTEEL_AS_NAMED) FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_AS_NAMED)
      FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_IN_PLACE) FIRESTEEL_COMPARISONS(FIRESTEEL_AS_NAMED)
#undef FIRESTEEL_AS_NAMED
#undef FIRESTEEL_IN_PLACE
};

PyObject* object_of(Intrinsic intrinsic);
int operands_of(Intrinsic intrinsic);

struct Instruction {
  Op op;
  int32_t argument = 0;
  int32_t keywords = -1;  // For Call: the constant that names them.
  int32_t handler = -1;   // Into Code::handlers.
  int32_t offset = 0;     // Of the CPython instruction, in code units.
  int32_t line = 0;
  int32_t resume_offset = -1;  // Where CPython could take over instead of running this.
};

struct Handler {
  int32_t start;
  int32_t stack_depth;
  bool pushes_offset;
};

enum class Variable : uint8_t { Local, Cell, Free };

struct Code {
  std::vector<Instruction> instructions;
  std::vector<Handler> handlers;
  std::vector<Ref> constants, names, variable_names;
  std::vector<Variable> variables;
  int32_t positional = 0, positional_only = 0, keyword_only = 0;
  bool takes_rest = false, takes_keywords = false, is_generator = false;
  int32_t start_offset = 0;  // Where a generator that has not started resumes.
  bool is_coroutine = false;
  std::string unknown_opcode;  // The name of the first that has no translation.

  // If not, only CPython can run it.
  [[nodiscard]] bool is_supported() const { return !is_coroutine && unknown_opcode.empty(); }
};

// Decoded once; lives as long as the code object.
const Code& decode(PyObject* code);

}  // namespace firesteel
