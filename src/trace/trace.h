// All that has been recorded for one compiled callable: segments, joined at junctions.
//
// Paths that reach equal snapshots share a junction. So branches join again instead of
// multiplying, and a loop with a real call in it becomes a cycle.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "bridge/backend.h"
#include "bytecode/code.h"
#include "graph/frozen_weights.h"
#include "trace/options.h"
#include "trace/segment.h"
#include "trace/size_history.h"
#include "trace/snapshot.h"

namespace firesteel {

// What the recordings at one junction saw of numbers and strings, by the route to each. One that
// has been seen with two values is no longer taken for a constant.
class ValueHistory {
 public:
  bool varies(uint64_t route, PyObject* value);
  void mark_varying(uint64_t route) { seen_[route] = {}; }
  // How many lengths a container has had in turn, with this one.
  size_t count_lengths(uint64_t route, int64_t length);

 private:
  std::unordered_map<uint64_t, Ref> seen_;                            // Null once it has varied.
  std::unordered_map<uint64_t, std::pair<int64_t, size_t>> lengths_;  // The last, and the count.
};

// How often recordings have found a container, which is known by its address, longer than before.
class Growth {
 public:
  size_t count_lengths(const void* container, int64_t length);

 private:
  std::unordered_map<const void*, std::pair<int64_t, size_t>> lengths_;  // The last, and the count.
};

struct Junction {
  Snapshot snapshot;
  // For a call that returned and for one that raised. They are tried oldest first: a newer one may
  // accept the same state, and a path has to stay on the segments that it has recorded.
  std::vector<const Segment*> alternatives[2];
  size_t recordings = 0;
  ValueHistory history;
  SizeHistory sizes;
  std::vector<Ref> slow_codes;  // From here on, CPython runs these sooner than checks would.
};

// A loop in the program's code, from its first instruction to its last jump back.
struct Loop {
  const Code* code;
  int32_t head, end;
};

class Trace {
 public:
  explicit Trace(const Options& options)
      : dynamic(options.dynamic),
        fullgraph(options.fullgraph),
        has_cycles(options.has_cycles),
        settings{options.freeze ? std::make_shared<FrozenWeights>() : nullptr,
                 options.backend ? make_backend(options.backend) : nullptr,
                 options.backend ? Acceleration{.held_back = "a back end has its ops"}
                                 : options.acceleration,
                 options.is_trial, static_cast<bool>(options.exporter)} {}

  const Dynamic dynamic;
  const bool fullgraph, has_cycles;
  const GraphSettings settings;

  // Places in the code at which a recording has turned out to need the end of its graph.
  std::unordered_set<uint64_t> cuts;
  std::vector<Loop> cycles;           // Each of their turns starts at the same junction.
  std::vector<Ref> custom_backwards;  // As interpreter/custom_backward.h has them.
  ValueHistory loop_lengths;
  Growth growth;
  size_t recordings_lost_to_signals = 0;
  bool was_given_up = false;

  Junction& entry(size_t argument_count, PyObject* keywords, bool is_callback = false);
  [[nodiscard]] size_t recordings_from_entries() const;
  Junction* find(const Snapshot& snapshot);
  Junction& add(Snapshot snapshot);
  [[nodiscard]] size_t snapshots_at(const Snapshot& snapshot) const {
    return by_position_.count(snapshot.position_hash());
  }

  // A published segment never changes, and lives as long as the trace.
  const Segment& publish(Junction& junction, bool raised, std::unique_ptr<Segment> segment);
  static void retire(Junction& junction, bool raised, const Segment& segment);
  // The limit that forbids recording at the junction, if one does.
  [[nodiscard]] const Reason* exceeded_limit(const Junction& junction) const;

  [[nodiscard]] const std::vector<std::unique_ptr<Segment>>& segments() const { return segments_; }
  int traverse(visitproc visit, void* arg) const;
  [[nodiscard]] std::string describe() const;

 private:
  std::deque<Junction> junctions_;
  std::vector<std::pair<size_t, Junction*>> entries_;
  std::unordered_multimap<uint64_t, Junction*> by_position_;
  std::vector<std::unique_ptr<Segment>> segments_;
  size_t size_ = 0;
};

}  // namespace firesteel
