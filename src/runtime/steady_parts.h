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

  [[nodiscard]] bool hold_for(const Freedoms& freedoms, const Sized& sized) const;
  [[nodiscard]] Plan plan(Graph graph) const;

 private:
  struct Part {
    size_t begin, end;  // Nodes.
    Node call;
  };

  Sized base_;
  std::vector<Part> parts_;
};

}  // namespace firesteel
