#include "trace/trace.h"

#include "trace/limits.h"

namespace firesteel {

bool ValueHistory::varies(uint64_t route, PyObject* value) {
  Ref& seen = seen_.try_emplace(route, Ref::borrow(value)).first->second;
  if (seen && Py_TYPE(seen.get()) != Py_TYPE(value)) seen = Ref::borrow(value);
  if (seen && !same_value(seen.get(), value)) seen = {};
  return !seen;
}

size_t ValueHistory::count_lengths(uint64_t route, int64_t length) {
  auto& [last, count] = lengths_.try_emplace(route, length, 1).first->second;
  return count += std::exchange(last, length) != length ? 1 : 0;
}

size_t Growth::count_lengths(const void* container, int64_t length) {
  auto& [last, count] = lengths_.try_emplace(container, length, 1).first->second;
  // A shorter one is likely to be another container.
  count = length < last ? 1 : count + (length > last ? 1 : 0);
  last = length;
  return count;
}

size_t Trace::recordings_from_entries() const {
  size_t total = 0;
  for (const auto& [count, junction] : entries_) total += junction->recordings;
  return total;
}

Junction& Trace::entry(size_t argument_count, PyObject* keywords, bool is_callback) {
  for (const auto& [count, junction] : entries_) {
    PyObject* known = junction->snapshot.keywords.get();
    if (count == argument_count && junction->snapshot.is_callback == is_callback &&
        (known == keywords ||
         std::ranges::equal(tuple_items(known), tuple_items(keywords), same_value))) {
      return *junction;
    }
  }
  Junction& junction = junctions_.emplace_back();
  junction.snapshot.keywords = Ref::borrow(keywords);
  junction.snapshot.is_callback = is_callback;
  entries_.emplace_back(argument_count, &junction);
  return junction;
}

Junction* Trace::find(const Snapshot& snapshot) {
  for (auto [found, end] = by_position_.equal_range(snapshot.position_hash()); found != end;
       ++found) {
    if (found->second->snapshot.same_as(snapshot)) return found->second;
  }
  return nullptr;
}

Junction& Trace::add(Snapshot snapshot) {
  Junction& junction = junctions_.emplace_back(Junction{std::move(snapshot)});
  by_position_.emplace(junction.snapshot.position_hash(), &junction);
  size_ +=
      junction.snapshot.blueprint.objects.size() + junction.snapshot.blueprint.constants.size();
  return junction;
}

const Segment& Trace::publish(Junction& junction, bool raised, std::unique_ptr<Segment> segment) {
  auto& alternatives = junction.alternatives[raised ? 1 : 0];
  std::erase_if(alternatives, [](const Segment* old) { return old->checks.expired(); });
  alternatives.push_back(segment.get());
  segment->notes.start = &junction;
  ++junction.recordings;
  size_ += segment->size() + segment->exit.carried.size();
  return *segments_.emplace_back(std::move(segment));
}

void Trace::retire(Junction& junction, bool raised, const Segment& segment) {
  std::erase(junction.alternatives[raised ? 1 : 0], &segment);
}

const Reason* Trace::exceeded_limit(const Junction& junction) const {
  if (junction.recordings >= limits::kAlternativesAtJunction) return &"too_many_paths"_reason;
  return segments_.size() >= limits::kSegments || size_ >= limits::kTraceSize
             ? &"trace_too_large"_reason
             : nullptr;
}

int Trace::traverse(visitproc visit, void* arg) const {
  for (const auto& segment : segments_) {
    for (const Ref& constant : segment->blueprint.constants) Py_VISIT(constant.get());
    for (const NodeExit& node_exit : segment->node_exits) {
      for (const Ref& constant : node_exit.blueprint.constants) Py_VISIT(constant.get());
    }
  }
  for (const Junction& junction : junctions_) {
    for (const Ref& constant : junction.snapshot.blueprint.constants) Py_VISIT(constant.get());
  }
  return 0;
}

std::string Trace::describe() const {
  std::string text;
  for (const auto& segment : segments_) text += to_string(*segment);
  return text;
}

}  // namespace firesteel
