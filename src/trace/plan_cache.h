// The plans of a graph whose sizes change: one for each set of sizes that it has met lately.
//
// Nothing in a plan is symbolic, because fusion, tiling and the arena all gain from known sizes. So
// the graph is recorded once, with a note of which inputs and arguments may vary, and for new
// values its layouts are inferred again and the passes run again. That costs neither Python nor a
// recording. The key is the list of facts: the sizes and strides of the flexible inputs, and the
// varying numbers, in the order in which the recording met them.
//
// The key is not known all at once. Checks read sizes of tensors that the graph has yet to compute,
// and compute from them numbers that later nodes take. So a lookup goes in stages: each query
// gathers the facts that come before it, and is answered by any entry that agrees so far. On a miss
// the graph is resized only as far as that query, since the rest of the facts do not exist yet.
//
// What must stay true:
// - The answer to a query depends only on the facts before it. An entry that stops short, because a
//   later check failed, is therefore still good for as far as it goes, and is kept.
// - A lookup is part of the checks, and changes nothing that the program could see. Sizes that the
//   graph does not fit are a failed check and no error, and are remembered so that the next such
//   call fails quickly.
// - An entry is built by one lookup alone, and never changes once it is kept. A lookup shares the
//   ownership of its entry, because another thread may evict that while the plan runs.
// - The cache is bounded (trace/limits.h). It evicts at random, since sizes come in cycles, in
//   which the oldest entry is the next one needed. It grows when evicted sizes come back.
#pragma once

#include "passes/resize.h"
#include "plan/plan.h"
#include "runtime/steady_parts.h"
#include "trace/blueprint.h"

namespace firesteel {

class PlanCache {
 public:
  struct Entry {
    std::vector<int64_t> facts;
    std::vector<int64_t> answers;  // To the queries, as far as the facts go.
    std::unique_ptr<const Plan> plan;
    bool is_in_parts = false;
    bool refused = false;  // The graph does not fit the last of the facts.
  };

  // `registers` hold the variables.
  PlanCache(Graph graph, Freedoms freedoms, std::vector<int32_t> registers);

  [[nodiscard]] size_t size() const { return graph_.nodes.size(); }
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] std::shared_ptr<const Plan> some_plan() const;

  // One call's way to its plan.
  class Lookup {
   public:
    Lookup(PlanCache& cache, const Registers& registers) : cache_(cache), registers_(registers) {}
    ~Lookup();
    Lookup(const Lookup&) = delete;
    Lookup& operator=(const Lookup&) = delete;

    // Empty, or null, if the graph does not fit the call.
    std::optional<int64_t> answer(size_t query);
    const Plan* plan();

   private:
    bool reach(size_t stage);
    bool gather(size_t variables);
    [[nodiscard]] bool serves(const Entry& entry, size_t stage, size_t agreed) const;
    void build(size_t stage);

    PlanCache& cache_;
    const Registers& registers_;
    c10::SmallVector<int64_t, 128> facts_;
    size_t variables_ = 0;
    std::shared_ptr<Entry> entry_ = cache_.latest_;
    std::unique_ptr<Sizing> resizer_;  // Set while `entry_` is being built.
  };

 private:
  void keep(std::shared_ptr<Entry> entry);
  Plan plan_for(Sizing&& sizing, Entry& entry);

  Graph graph_;
  Freedoms freedoms_;
  std::vector<int32_t> registers_;
  std::vector<bool> floating_;  // By variable.
  bool may_have_parts_ = SteadyParts::may_exist_in(graph_);
  // The GIL guards these.
  std::vector<std::shared_ptr<Entry>> entries_;
  std::shared_ptr<Entry> latest_;
  std::shared_ptr<Entry> latest_whole_;  // For reports.
  std::shared_ptr<const SteadyParts> parts_;
  std::shared_ptr<const SteadyParts::Sized> last_planned_;
  uint64_t evictions_ = 0;
  std::vector<size_t> dropped_;  // Hashes of the facts of dropped entries.
  size_t recurrences_ = 0;
};

}  // namespace firesteel
