// Objects that a trace makes, as data. They are built only where something real gets to see them.
#pragma once

#include <cstdint>
#include <vector>

#include "python/ref.h"

namespace firesteel {

struct Operand {
  enum class Kind : uint8_t { Null, Register, Constant, Object };
  Kind kind = Kind::Null;
  int32_t index = 0;

  static Operand in_register(int32_t index) { return {Kind::Register, index}; }
  bool operator==(const Operand&) const = default;
};

// What `items`, `position` and `extent` of an ObjectPlan hold.
enum class ObjectKind : uint8_t {
  Instance,    // Nothing, or the arguments of an exception.
  Tuple,       // The items.
  List,        // The items.
  Dict,        // Keys and values in turn.
  Set,         // Its history, which decides its order: a function and the tuple of arguments that
               // make it, then pairs of a method and its argument.
  Cell,        // The contents, which may be null.
  Function,    // By FunctionPart.
  Method,      // A function or descriptor, and what it is bound to.
  Made,        // A callable and its arguments; if `extent` is 1, the last is a dict of keywords.
  Iterator,    // What it iterates over; `position` items are gone.
  Shadow,      // A dict, set or view, and the real iterator over it, which is what gets built.
  Reversed,    // The sequence; `position` is the next index.
  Count,       // An iterator over a range: the next number, the stop and the step.
               // `position` is 1 if its length differs from call to call.
  Generator,   // By FrameSlot; `position` is the next instruction, `extent` the GeneratorState.
  Activation,  // A frame for CPython to finish, laid out as a generator is.
};

enum FunctionPart : uint8_t {
  kCode,
  kGlobals,
  kBuiltins,
  kDefaults,
  kKeywordDefaults,
  kClosure,
  kAnnotations,
  kFunctionParts
};

// The slots of a frame. Its variables follow these, and then its stack.
enum FrameSlot : uint8_t {
  kFrameFunction,
  kFrameCode,
  kFrameGlobals,
  kFrameHandled,    // The exception that this frame is handling.
  kFrameGenerator,  // While it runs.
  kFrameDefault,    // What a generator's end gives in place of StopIteration.
  kFrameName,       // These two name a generator.
  kFrameQualifiedName,
  kFrameHeader,
};

struct ObjectPlan {
  ObjectKind kind = ObjectKind::Instance;
  Operand type;
  std::vector<Operand> items;
  Operand attributes;           // The `__dict__`.
  std::vector<Operand> fields;  // Pairs of a descriptor and the value to set through it.
  int64_t position = 0, extent = 0;
  int32_t home = 0;  // The register that holds it once it is built.

  bool operator==(const ObjectPlan&) const = default;
};

struct Blueprint {
  std::vector<Ref> constants;
  std::vector<ObjectPlan> objects;
};

// A call. The last arguments are the keywords' values.
struct Invocation {
  Operand callable;
  std::vector<Operand> arguments;
  Ref keywords;
};

using Registers = std::vector<Ref>;

// Gives the objects that operands stand for, building each at most once and running no `__init__`.
class Builder {
 public:
  Builder(const Blueprint& blueprint, Registers& registers)
      : blueprint_(blueprint), registers_(registers) {}

  // Borrowed; null for a null operand.
  PyObject* get(Operand operand) {
    switch (operand.kind) {
      case Operand::Kind::Register: return registers_[operand.index].get();
      case Operand::Kind::Constant: return blueprint_.constants[operand.index].get();
      case Operand::Kind::Object: return build(blueprint_.objects[operand.index]);
      default: return nullptr;
    }
  }
  std::vector<Ref> get_all(std::span<const Operand> operands);
  // Null if the call raises.
  Ref invoke(const Invocation& call);

  // Gives a generator that was built while it ran the state that `plan` describes.
  void fill_generator(PyObject* generator, const ObjectPlan& plan);

 private:
  PyObject* build(const ObjectPlan& plan);
  void build_parts_of(const ObjectPlan& plan);
  Ref allocate(const ObjectPlan& plan);
  void fill(PyObject* object, const ObjectPlan& plan);

  const Blueprint& blueprint_;
  Registers& registers_;
  int depth_ = 0;
};

// The nearest base that is written in C, which decides how an instance is laid out.
PyTypeObject* builtin_base(PyTypeObject* type);

// Whether a program could tell two immutable values apart only by their addresses.
bool same_value(PyObject* a, PyObject* b);

}  // namespace firesteel
