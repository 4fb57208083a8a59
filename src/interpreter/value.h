// What the interpreter knows of a Python object.
//
// By where it comes from, a value is one of four things:
//   fixed     a constant, or an object whose identity is guarded;
//   external  an object that was there before the segment, held by a register;
//   produced  a tensor that the segment's graph gives;
//   virtual   an object that the segment made. It has no real object until it escapes.
// Writes never touch a real object while a segment is being recorded. They go to the value, and
// are applied at the segment's end by the same code that replays them.
//
// Each kind of value has a type, with what a recording can learn of that kind alone:
//   ScalarValue             a number, a string, or another immutable leaf
//   ObjectValue             whatever has an identity and parts:
//     TensorValue
//     ClassValue
//     OpaqueValue           a function, a descriptor, an instance
//     AggregateValue        whatever has contents:
//       ContainerValue      a real tuple, list, deque, dict or set
//       VirtualValue
// Questions such as `is_varying` may be put to any value, and the answer is no for other kinds.
#pragma once

#include <memory>
#include <optional>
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
enum class Category : uint8_t { Opaque, Scalar, Tensor, Tuple, List, Deque, Dict, Set };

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
  enum class Tag : uint8_t { Scalar, Tensor, Class, Opaque, Container, Virtual };

  PyTypeObject* type = nullptr;
  Ref object;          // Null if it is virtual.
  uint64_t route = 0;  // A hash of the loads that led here.
  int32_t in_register = -1;
  const Tag tag;
  Category category = Category::Opaque;
  bool fixed = false;
  bool weak = false;  // Fixed, but a trace must not keep it alive.

  int32_t references = 0;
  Value *previous = this, *next = this;  // All values of a recording, to break their cycles.

  explicit Value(Tag tag) : tag(tag) {}
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  virtual ~Value() { unlink(); }

  void unlink() {
    previous->next = next;
    next->previous = previous;
    previous = next = this;
  }
  // Drops its references to other values, with no allocation.
  virtual void clear() {}

  // Null if it is of another kind.
  template <typename Kind>
  Kind* if_is() {
    return Kind::includes(tag) ? static_cast<Kind*>(this) : nullptr;
  }
  // To ask this of another kind is an internal error, after which CPython takes over.
  template <typename Kind>
  Kind& as() {
    if (!Kind::includes(tag)) throw_wrong_kind();
    return static_cast<Kind&>(*this);
  }
  Vals& items();  // Of an aggregate.

  [[nodiscard]] bool is(const void* constant) const { return fixed && object.get() == constant; }
  [[nodiscard]] bool is_sequence() const {
    return category == Category::Tuple || category == Category::List;
  }
  [[nodiscard]] bool is_virtual() const { return tag == Tag::Virtual; }
  bool is_virtual(ObjectKind wanted);
  bool is_made_by(const void* callable);
  bool is_varying();
  bool is_flexible();
  bool is_produced();
  bool is_wrapper();
  bool is_unread();
  bool is_complete();
  bool is_dirty();

  // A scalar keeps no fields. They never change, so they can be loaded again.
  Field* find_field(intptr_t key);
  void keep_field(Field field);

 private:
  [[noreturn]] void throw_wrong_kind() const;
};

struct ScalarValue final : Value {
  bool varying = false;   // Only its type is guarded.
  bool flexible = false;  // It comes from sizes that change.

  ScalarValue() : Value(Tag::Scalar) {}
  static bool includes(Tag tag) { return tag == Tag::Scalar; }
};

struct ObjectValue : Value {
  bool is_watched = false;  // An input whose death would show.
  Val attributes;           // The `__dict__`.
  std::vector<Field> fields;
  Ref token;  // Stands for it among keys that compare by identity.

  using Value::Value;
  static bool includes(Tag tag) { return tag != Tag::Scalar; }
  void clear() override;
};

struct TensorValue final : ObjectValue {
  bool produced = false;
  bool has_guarded_layout = false;
  bool has_guarded_lack_of_dict = false;
  bool flexible = false;    // Its sizes may change.
  bool is_wrapper = false;  // As in `is_wrapper_tensor`.
  DimSet changing_dims = 0;
  // If set, it is an instance of a subclass, and this virtual call makes it where it escapes.
  Val recipe;

  TensorValue() : ObjectValue(Tag::Tensor) {}
  static bool includes(Tag tag) { return tag == Tag::Tensor; }
  void clear() override;
};

enum class Behaviour : uint8_t;

struct ClassValue final : ObjectValue {
  bool unread = false;  // It is in a variable, and is guarded only if the variable is read.
  std::optional<Behaviour> behaviour;  // Of its instances, once that is guarded.
  int32_t probe = -1;                  // Of its attributes.

  ClassValue() : ObjectValue(Tag::Class) {}
  static bool includes(Tag tag) { return tag == Tag::Class; }
};

struct OpaqueValue final : ObjectValue {
  bool has_guarded_definition = false;  // A function's code, or a descriptor's C struct.

  OpaqueValue() : ObjectValue(Tag::Opaque) {}
  static bool includes(Tag tag) { return tag == Tag::Opaque; }
};

struct AggregateValue : ObjectValue {
  Vals items;
  std::unique_ptr<Table> table;
  bool complete = false;  // `items` or `table` has all the contents.
  bool reshaped = false;  // The segment has added or removed a key.

  using ObjectValue::ObjectValue;
  static bool includes(Tag tag) { return tag == Tag::Container || tag == Tag::Virtual; }
  void clear() override;
};

struct ContainerValue final : AggregateValue {
  bool dirty = false;           // It has writes that have yet to be applied.
  bool flexible = false;        // A sequence of tensors or numbers that are.
  bool changes_length = false;  // It has a tensor's rows or pieces, and their number changes.
  int32_t probe = -1;           // Of a dict's values.

  ContainerValue() : AggregateValue(Tag::Container) {}
  static bool includes(Tag tag) { return tag == Tag::Container; }
};

// ObjectKind says what `items`, `position` and `extent` hold.
struct VirtualValue final : AggregateValue {
  ObjectKind kind = ObjectKind::Instance;
  bool has_guarded_position = false;  // Of the real iterator behind a shadow.
  int64_t position = 0, extent = 0;

  VirtualValue() : AggregateValue(Tag::Virtual) {}
  static bool includes(Tag tag) { return tag == Tag::Virtual; }
};

inline Vals& Value::items() { return as<AggregateValue>().items; }

inline bool Value::is_virtual(ObjectKind wanted) {
  return is_virtual() && as<VirtualValue>().kind == wanted;
}

inline bool Value::is_made_by(const void* callable) {
  return is_virtual(ObjectKind::Made) && items()[0]->is(callable);
}

inline bool Value::is_varying() { return tag == Tag::Scalar && as<ScalarValue>().varying; }
inline bool Value::is_produced() { return tag == Tag::Tensor && as<TensorValue>().produced; }
inline bool Value::is_wrapper() { return tag == Tag::Tensor && as<TensorValue>().is_wrapper; }
inline bool Value::is_unread() { return tag == Tag::Class && as<ClassValue>().unread; }
inline bool Value::is_dirty() { return tag == Tag::Container && as<ContainerValue>().dirty; }

inline bool Value::is_complete() {
  return AggregateValue::includes(tag) && as<AggregateValue>().complete;
}

inline Field* Value::find_field(intptr_t key) {
  auto* owner = if_is<ObjectValue>();
  if (owner == nullptr) return nullptr;
  const auto found = std::ranges::find(owner->fields, key, &Field::key);
  return found == owner->fields.end() ? nullptr : &*found;
}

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
