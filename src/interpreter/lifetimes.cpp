// Ends a segment where the program lets go of an object whose death would show.
#include "bytecode/internals.h"
#include "interpreter/interpreter.h"
#include "trace/letting_go.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

// The interpreter's list has one reference, and but for a tuple the recording's table has another.
bool is_dropped(const Val& input) {
  return input->references == (input->category == Category::Tuple ? 1 : 2);
}

}  // namespace

void Recording::let_go(PyObject* object, const std::function<int32_t()>& load) {
  const Remains remains = remains_of(object);
  must_end |= remains.is_noticed;
  if (must_end) return;
  const int32_t subject = load();
  bytes_let_go_ += remains.tensor_bytes;
  lingering_.push_back(segment_->checks.sequence.size());
  emit({Check::Kind::CanLinger, subject});
}

void Recording::let_go(const Val& value) {
  if (value && !value->is_virtual() && !value->is_produced() && value->category != Category::Scalar)
    let_go(value->object.get(), [&] { return register_of(value); });
}

void Recording::let_go_of_entry(const Val& dict, PyObject* key) {
  let_go(PyDict_GetItem(dict->object.get(), key), [&] { return probe_entry(dict, key); });
}

void Recording::let_go_of_word(const Val& owner, int64_t offset) {
  PyObject* object = word_at(owner->object.get(), offset);
  let_go(object, [&] {
    const int32_t subject = register_of(owner), out = new_register(object);
    emit({Check::Kind::LoadWord, subject, out, static_cast<int32_t>(offset)});
    return out;
  });
}

void Recording::bound_lingering_memory() {
  if (bytes_let_go_ > limits::kBytesLetGo) throw NeedsCut();
  for (const size_t check : std::exchange(lingering_, {}))
    segment_->checks.sequence[check].number = 1;
}

void Interpreter::watch_lifetime(const Val& input) {
  auto* object = input->if_is<ObjectValue>();
  if (object == nullptr || input->fixed || input->is_virtual() || object->is_watched) return;
  // Its register and its value hold one reference each.
  const bool is_ours_alone = Py_REFCNT(input->object.get()) == 2;
  const Remains remains = is_ours_alone ? remains_of(input->object.get()) : Remains();
  object->is_watched = remains.is_noticed || has_finalizer(input->type);
  if (object->is_watched) {
    watched_.push_back(input);
    return;
  }
  if (remains.tensor_bytes > limits::kBytesLetGo / 32)
    heavy_.emplace_back(input, remains.tensor_bytes);
  if (!input->is_unread()) recording.guard(Check::Kind::DiesUnnoticed, input);
}

// The largest is left out. It is mostly the start of a chain, which needs less memory when fused.
bool Interpreter::holds_much_in_vain() const {
  size_t total = 0, largest = 0;
  for (const auto& [input, bytes] : heavy_) {
    total += is_dropped(input) ? bytes : 0;
    largest = std::max(largest, is_dropped(input) ? bytes : 0);
  }
  return total - largest > limits::kBytesLetGo;
}

bool Interpreter::has_let_go() const {
  // The entry is about to return.
  return frames_.size() > 1 && (recording.must_end || std::ranges::any_of(watched_, is_dropped));
}

}  // namespace firesteel
