// Plans for a graph of which little follows the sizes that change.
//
// In decoding, each token has a longer cache, and so needs a plan of its own. But only the few
// nodes around each attention see that length. The runs of nodes between them are planned once, and
// each new plan calls them.
//
// Which nodes are steady is learnt from two sets of sizes, and checked for each further one.
#pragma once

#include "passes/resize.h"
#include "plan/plan.h"

namespace firesteel {

class SteadyParts {
 public:
  struct Sized {
    Graph graph;
    std::vector<int64_t> facts;  // As the Resizer took them.

    // Enough to compare others with.
    [[nodiscard]] Sized layouts() const { return {{.values = graph.values}, facts}; }
  };

  // Null unless the graph is long, of inference on the CPU, and mostly the same at both sizes.
  static std::shared_ptr<const SteadyParts> between(const Freedoms& freedoms, const Sized& earlier,
                                                    const Sized& later);
  // Whether that could ever give any.
  static bool may_exist_in(const Graph& graph);

  // For the graph with calls, at some sizes.
  static Plan plan(Graph graph);
  [[nodiscard]] const Graph& graph() const { return graph_; }

 private:
  friend class Sizing;

  // Both have a call in place of each part, and are for the later sizes.
  Graph graph_;
  Freedoms freedoms_;
  // By the whole graph's nodes, and one more: how many of the former come before.
  std::vector<size_t> nodes_before_;
  // By its variables: for a number within a part, the value that it has to keep.
  std::vector<std::optional<int64_t>> fixed_;
};

// A Resizer that works on the graph with calls for as long as the parts hold, and else on the
// whole.
class Sizing {
 public:
  Sizing(const Graph& whole, const Freedoms& freedoms, std::shared_ptr<const SteadyParts> parts);

  bool advance(Freedoms::Stage stage, std::span<const int64_t> facts);
  // Null once they have not held.
  [[nodiscard]] const SteadyParts* parts() const { return parts_.get(); }
  [[nodiscard]] const Graph& graph() const { return resizer_->graph(); }
  Graph take() && { return std::move(*resizer_).take(); }

 private:
  bool advance_in_parts(Freedoms::Stage stage, std::span<const int64_t> facts);

  const Graph& whole_;
  const Freedoms& freedoms_;
  std::shared_ptr<const SteadyParts> parts_;
  std::unique_ptr<Resizer> resizer_;
  size_t variables_read_ = 0, facts_read_ = 0, own_variables_ = 0;
  std::vector<int64_t> own_facts_;
};

}  // namespace firesteel
