// One recorded graph for other sizes than it was recorded with.
//
// No relation between sizes is ever assumed. Each node whose operands have changed gets its layouts
// from its op, and the graph is refused unless it keeps its ranks, dtypes and aliasing.
#pragma once

#include <span>

#include "graph/graph.h"

namespace firesteel {

// What may change about a graph, in the order in which the recording met it.
struct Freedoms {
  // An input, whose facts are its sizes and strides; or a number in an argument, which is one fact.
  struct Variable {
    ValueId input = kNoValue;
    int32_t node = -1, argument = 0;
    int32_t item = -1;  // Within a list.
  };
  // How much of the graph had been recorded at some point.
  struct Stage {
    size_t variables = 0, nodes = 0;
  };
  // A size that the program read.
  struct Query {
    ValueId value;
    int32_t dim;
    Stage stage;
  };
  std::vector<Variable> variables;
  std::vector<Query> queries;
};

// Whether the fact for a number is the bits of a double, and not an integer.
bool is_floating(const Graph& graph, const Freedoms::Variable& number);

// Whether there is a way to infer the node's layouts.
bool can_resize(const Graph& graph, const Node& node);

class Resizer {
 public:
  Resizer(const Graph& recorded, const Freedoms& freedoms)
      : recorded_(recorded), freedoms_(freedoms), graph_(recorded) {}

  // `facts` are those of all variables up to the stage. False if the graph does not fit them.
  bool advance(Freedoms::Stage stage, std::span<const int64_t> facts);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  Graph take() && { return std::move(graph_); }

 private:
  void set(const Freedoms::Variable& variable, std::span<const int64_t> facts);
  bool infer(size_t index);

  const Graph& recorded_;
  const Freedoms& freedoms_;
  Graph graph_;
  std::vector<bool> changed_ = std::vector<bool>(graph_.values.size());
  std::vector<bool> has_new_number_ = std::vector<bool>(graph_.nodes.size());
  Freedoms::Stage reached_;
  size_t facts_used_ = 0;
};

}  // namespace firesteel
