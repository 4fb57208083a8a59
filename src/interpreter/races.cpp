// A segment reads at its start and writes at its end. In eager, threads take turns at tensor ops,
// so a read and a write with no op between them must have no tensor work between them here either.
#include "bytecode/eval_loop.h"
#include "interpreter/recording.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

constexpr uint64_t kAnyPart = ~uint64_t{1};

uint64_t address_of(const Val& owner, uint64_t part) {
  return combine_hashes(reinterpret_cast<uintptr_t>(owner->object.get()), part);
}

// A gradient belongs to the thread that trains, and a context variable has a value for each thread.
bool can_race(const Val& owner) {
  return owner->category != Category::Tensor && owner->type != &PyContextVar_Type;
}

}  // namespace

void Recording::note_shared_read(const Val& owner, uint64_t part) {
  if (place == 0 || is_atomic || !can_race(owner)) return;
  const uint64_t here = combine_hashes(place, part);
  if (trace_ != nullptr && graph_.size() > 0 && trace_->cuts.contains(here)) throw NeedsCut();
  if (first_read_of_line_ == 0) first_read_of_line_ = here;
  for (const uint64_t read : {part, kAnyPart})
    reads_since_op_.try_emplace(address_of(owner, read), here);
}

void Recording::note_direct_call(const Call& call) {
  for (const Val& argument : call.arguments) {
    if (argument->object && argument->category != Category::Scalar && graph_.size() > 0)
      note_shared_write(argument, kAnyPart);
  }
}

void Recording::note_shared_write(const Val& owner, uint64_t part) {
  if (is_atomic) return;
  const auto read = reads_since_op_.find(address_of(owner, part));
  std::vector<uint64_t>& updates = segment_->timing.updates;
  // Models set attributes behind a check in every layer, as a cache does when it first fills.
  const bool is_collection = owner->category == Category::List ||
                             owner->category == Category::Deque || owner->category == Category::Set;
  const uint64_t deciding = is_collection && part != kAnyPart ? deciding_read_ : 0;
  for (const uint64_t at : {read == reads_since_op_.end() ? 0 : read->second, deciding}) {
    if (at != 0 && can_race(owner) && std::ranges::find(updates, at) == updates.end())
      updates.push_back(at);
  }
}

void Recording::expect_unchanged(const Val& loaded, PyObject* now) {
  const bool has_changed = (loaded ? loaded->object.get() : nullptr) != now;
  if (has_changed && place != 0 && graph_.size() > 0) throw NeedsCut();
}

void Recording::prepare_for_op() {
  // A backward that follows could not join a graph that ended here, which is worth some memory.
  if (bytes_of_freed_gradients > 0 &&
      std::cmp_less_equal(bytes_of_freed_gradients, limits::kBytesLetGo) &&
      !graph_.inputs_with_gradients().empty())
    bytes_of_freed_gradients = 0;
  if (bytes_of_freed_gradients > 0 || (!segment_->timing.updates.empty() && has_other_threads()))
    throw NeedsCut();
  bound_lingering_memory();
  reads_since_op_ = {};
  first_read_of_line_ = deciding_read_ = 0;
}

}  // namespace firesteel
