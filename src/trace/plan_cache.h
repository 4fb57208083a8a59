// The plans of a graph whose sizes change: one for each set of sizes that it has met lately.
//
// Checks read sizes of tensors that the graph has yet to compute, and compute from them numbers
// that later nodes take. So a call's sizes become known in stages, and so does its plan.
#pragma once

#include "passes/resize.h"
#include "plan/plan.h"
#include "trace/blueprint.h"

namespace firesteel {

class PlanCache {
 public:
  struct Entry {
    std::vector<int64_t> facts;
    std::vector<int64_t> answers;  // To the queries, as far as the facts go.
    std::unique_ptr<const Plan> plan;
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
    std::unique_ptr<Resizer> resizer_;  // Set while `entry_` is being built.
  };

 private:
  void keep(std::shared_ptr<Entry> entry);

  Graph graph_;
  Freedoms freedoms_;
  std::vector<int32_t> registers_;
  std::vector<bool> floating_;  // By variable.
  // The GIL guards these.
  std::vector<std::shared_ptr<Entry>> entries_;
  std::shared_ptr<Entry> latest_;
  uint64_t evictions_ = 0;
  std::vector<size_t> dropped_;  // Hashes of the facts of dropped entries.
  size_t recurrences_ = 0;
};

}  // namespace firesteel
