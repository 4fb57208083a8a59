// What the interpreter knows of a Python object.
//
// A value is one of four things:
//   fixed     a constant, or an object whose identity is guarded;
//   external  an object that was there before the segment, held by a register;
//   produced  a tensor that the segment's graph gives;
//   virtual   an object that the segment made. It has no real object until it escapes.
// Writes never touch a real object while a segment is being recorded. They go to the value, and
// are applied at the segment's end by the same code that replays them.
#pragma once

#include <memory>
#include <vector>

#include "trace/blueprint.h"
#include "trace/size_history.h"

namespace firesteel {

struct Value;

// A counted reference, so that values die when the program's objects would.
class Val {
 public:
  Val() = default;
  explicit Val(Value* value);
  Val(const Val& other) : Val(other.value_) {}
  Val(Val&& other) noexcept : value_(std::exchange(other.value_, nullptr)) {}
  Val& operator=(Val other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Val();

  Value* operator->() const { return value_; }
  [[nodiscard]] Value* get() const { return value_; }
  explicit operator bool() const { return value_ != nullptr; }
  bool operator==(const Val&) const = default;

 private:
  Value* value_ = nullptr;
};

using Vals = std::vector<Val>;

// What an object holds, by its class.
enum class Form : uint8_t { Opaque, Scalar, Tensor, Tuple, List, Deque, Dict, Set };

// What is known of a dict's or a set's entries.
struct Table {
  struct Entry {
    Val key;
    Val value;  // Null where the key is known to be absent.
  };
  Ref index;  // From a key's token to its place in `entries`.
  std::vector<Entry> entries;
  std::vector<size_t> order;  // Of the present entries, once the container is complete.
};

// A part of an object that its C struct holds.
struct Field {
  intptr_t key;    // A byte offset, or the address of a descriptor.
  Val descriptor;  // Set for the fields of a virtual object.
  Val value;
};

struct Value {
  PyTypeObject* type = nullptr;
  Ref object;
  int32_t in_register = -1;
  Form form = Form::Opaque;
  ObjectKind kind = ObjectKind::Instance;  // Of a virtual value.
  bool fixed = false;
  bool weak = false;     // Fixed, but a trace must not keep it alive.
  bool varying = false;  // A scalar of which only the type is guarded.
  // A tensor whose sizes may change; a number that comes from such sizes; or a sequence of either.
  bool flexible = false;
  bool produced = false;
  bool unread = false;      // A class in a variable, which is guarded only if the variable is read.
  bool guarded = false;     // A tensor's layout, or a function's code.
  bool complete = false;    // `items` or `table` has all the contents.
  bool dirty = false;       // An external container with writes that have yet to be applied.
  bool reshaped = false;    // Some of those add or remove a key.
  bool is_watched = false;  // An input whose death would show.
  DimSet changing_dims = 0;  // Of a flexible tensor.
  int32_t probe = -1;
  uint64_t route = 0;  // A hash of the loads that led here.

  Vals items;
  std::unique_ptr<Table> table;
  Val attributes;
  std::vector<Field> fields;
  int64_t position = 0, extent = 0;
  Ref token;  // Stands for it among keys that compare by identity.

  int32_t references = 0;
  Value *previous = this, *next = this;  // All values of a recording, to break their cycles.

  Value() = default;
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  ~Value() { unlink(); }

  void unlink() {
    previous->next = next;
    next->previous = previous;
    previous = next = this;
  }

  [[nodiscard]] bool is_virtual() const { return !object; }
  [[nodiscard]] bool is_virtual(ObjectKind wanted) const { return !object && kind == wanted; }
  [[nodiscard]] bool is(const void* constant) const { return fixed && object.get() == constant; }
  [[nodiscard]] bool is_sequence() const { return form == Form::Tuple || form == Form::List; }
  [[nodiscard]] bool is_made_by(const void* callable) const {
    return is_virtual(ObjectKind::Made) && items[0]->is(callable);
  }
  Field* find_field(intptr_t key) {
    const auto found = std::ranges::find(fields, key, &Field::key);
    return found == fields.end() ? nullptr : &*found;
  }
};

void destroy(Value* value);

inline Val::Val(Value* value) : value_(value) {
  if (value_ != nullptr) ++value_->references;
}

inline Val::~Val() {
  if (value_ != nullptr && --value_->references == 0) destroy(value_);
}

// A call. The last arguments are the values of `keywords`.
struct Call {
  Val callee;
  Vals arguments;
  Ref keywords;

  [[nodiscard]] size_t positional() const {
    return arguments.size() - tuple_items(keywords.get()).size();
  }
  // Whether there are no keywords, and from `least` to `most` arguments.
  [[nodiscard]] bool takes(size_t least, size_t most) const {
    return positional() == arguments.size() && arguments.size() >= least &&
           arguments.size() <= most;
  }
  [[nodiscard]] bool takes(size_t count) const { return takes(count, count); }
  const Val& operator[](size_t index) const { return arguments[index]; }
  [[nodiscard]] Val optional(size_t index) const {
    return index < arguments.size() ? arguments[index] : Val();
  }
};

// Thrown before an instruction has changed anything, where it has to see the segment's writes on
// the real objects. The segment ends, and the next one starts with that instruction.
struct NeedsCut : std::exception {};

}  // namespace firesteel
