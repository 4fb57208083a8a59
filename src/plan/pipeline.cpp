#include "plan/pipeline.h"

#include <ATen/Context.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <iomanip>

#include "autodiff/differentiate.h"
#include "autodiff/expand_gradients.h"
#include "graph/faults.h"
#include "passes/common_subexpressions.h"
#include "passes/cross_reshapes.h"
#include "passes/dead_code.h"
#include "passes/fold_constants.h"
#include "passes/hasten_updates.h"
#include "passes/mark_exits.h"
#include "passes/outline.h"
#include "passes/rewrite.h"
#include "passes/shorten_views.h"
#include "passes/unzip_lists.h"
#include "passes/usage.h"
#include "plan/choose_kernels.h"
#include "plan/diagnostics.h"
#include "plan/fuse.h"
#include "plan/plan.h"
#include "plan/plan_memory.h"

namespace firesteel {
namespace {

// Times each pass, and writes out what it gave if that is asked for.
class Pipeline {
 public:
  explicit Pipeline(Plan& plan) : plan_(plan) { dump("recorded"); }

  template <typename Pass>
  void run(const char* name, Pass pass) {
    may_fail(Fault::Pass);
    const auto start = std::chrono::steady_clock::now();
    if constexpr (std::is_invocable_v<Pass, Graph>) {
      plan_.graph = pass(std::move(plan_.graph));
    } else {
      pass();
    }
    plan_.notes->pass_seconds.emplace_back(
        name, std::chrono::duration<float>(std::chrono::steady_clock::now() - start).count());
    dump(name);
  }

 private:
  void dump(const char* pass) {
    if (diagnostics().dump_folder.empty()) return;
    static std::atomic<int> plans = 0;
    if (number_ == 0) number_ = ++plans;
    std::ostringstream name;
    name << getpid() << '_' << number_ << '_' << plan_.graph.name << '_' << std::setfill('0')
         << std::setw(2) << plan_.notes->pass_seconds.size() << '_' << pass << ".txt";
    std::string file = name.str();
    std::ranges::replace(file, ' ', '_');
    std::ofstream(diagnostics().dump_folder + "/" + file)
        << to_string(plan_.graph) << (plan_.steps.empty() ? "" : to_string(plan_));
  }

  Plan& plan_;
  int number_ = 0;
};

const char* phase_of(const Graph& graph, Direction direction) {
  if (direction == Direction::Backward) return "backward";
  return std::ranges::any_of(graph.nodes, &Node::taped) ? "forward" : "inference";
}

// Before any pass, because a node that is dropped would have refused its number too.
std::vector<Plan::NumberInput> number_inputs_of(const Graph& graph) {
  std::unordered_map<ValueId, NumberRange> ranges;
  for (const Node& node : graph.nodes) {
    node.for_each_operand([&](ValueId value) {
      if (graph.values[value].is_number) ranges[value].narrow_to(number_range(graph, node));
    });
  }
  std::vector<Plan::NumberInput> numbers;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.values[graph.inputs[i]].is_number) numbers.push_back({i, ranges[graph.inputs[i]]});
  }
  return numbers;
}

// A sparse tensor keeps the tensors that it was made from, and storage ids do not tell of that.
bool writes_sparse_memory(const Graph& graph) {
  const auto is_sparse = [&](ValueId v) { return v != kNoValue && graph.layout(v).is_sparse(); };
  if (std::ranges::none_of(graph.values, &Layout::is_sparse, &GraphValue::layout)) return false;
  const Usage usage(graph);
  bool found = false;
  for (const Node& node : graph.nodes) {
    const bool may_keep = std::ranges::any_of(node.results, is_sparse);
    node.for_each_operand([&](ValueId value) {
      found |= (may_keep || is_sparse(value)) && usage.last_write[graph.storage(value)] >= 0;
    });
  }
  return found;
}

// Deterministic mode promises equal bits, and the first call is eager's own. Anomaly mode tells
// of each op's backward.
bool needs_eager_ops(const Graph& graph) {
  return at::globalContext().deterministicAlgorithms() || writes_sparse_memory(graph) ||
         (torch::autograd::AnomalyMode::is_enabled() &&
          std::ranges::any_of(graph.nodes, &Node::taped));
}

Graph choose_layouts(Graph graph) {
  for (const Target* target : targets_of(graph)) graph = target->choose_layouts(std::move(graph));
  return graph;
}

// Null unless a target may replace the node.
const Target* rewriter_of(const Graph& graph, const Node& node) {
  const bool is_known = !op_info(node.op).names.empty() && !node.op.schema().is_mutable();
  return is_known ? target_for(graph, node) : nullptr;
}

Rewrite opening_of(const Graph& graph, const Node& node) {
  const bool is_due = node.taped || op_info(node.op).is_always_opened;
  const Target* target = is_due && !node.is_opened ? rewriter_of(graph, node) : nullptr;
  return target == nullptr ? nullptr : target->opening_of(name_of(node));
}

Rewrite lowering_of(const Graph& graph, const Node& node) {
  const Target* target = node.taped ? nullptr : rewriter_of(graph, node);
  if (target == nullptr || !target->has_kernels(graph)) return nullptr;
  return target->lowering_of(op_info(node.op));
}

bool queues_kernels(const Graph& graph, c10::Device device) {
  return has_kernels(graph, device) && target_for(device)->has_streams();
}

bool keeps_constants(const Graph& graph, c10::Device device) {
  return has_kernels(graph, device) && !target_for(device)->has_streams();
}

Expansion open_and_expand(Graph& graph) {
  graph = rewrite(std::move(graph), opening_of);
  return expand_gradients(graph, has_kernels, queues_kernels);
}

Expansion expand_whole(Graph& graph) {
  Expansion expansion = open_and_expand(graph);
  if (!expansion.unreached.empty()) throw CannotExpand();
  return expansion;
}

KernelChoice optimize(Plan& plan, Pipeline& passes, Direction direction) {
  const char* phase = phase_of(plan.graph, direction);
  passes.run("dead_code", remove_dead_code);
  // A backward graph repeats cheap work on purpose, and takes its layouts from the forward one.
  if (direction == Direction::Forward) {
    passes.run("common_subexpressions", merge_common_subexpressions);
    if (!plan.graph.backend) {
      passes.run("unzip_lists",
                 [](Graph graph) { return unzip_lists(std::move(graph), has_kernels); });
      passes.run("choose_layouts", choose_layouts);
    }
  }
  Expansion expansion;
  if (takes_gradients(plan.graph)) {
    passes.run("expand_gradients", [&] { expansion = expand_whole(plan.graph); });
    passes.run("hasten_updates", [&](Graph graph) {
      return hasten_updates(std::move(graph), expansion.gradients, expansion.end);
    });
  }
  passes.run("differentiate", [&](Graph graph) {
    return differentiate(rewrite(std::move(graph), opening_of), expansion.spent, has_kernels,
                         queues_kernels);
  });
  if (!plan.graph.backend) {
    passes.run("fold_constants",
               [](Graph graph) { return fold_constants(std::move(graph), keeps_constants); });
    // Only now, because the two passes above cannot see through the writes that this brings in.
    passes.run("lower", [](Graph graph) { return rewrite(std::move(graph), lowering_of); });
    passes.run("cross_reshapes",
               [](Graph graph) { return cross_reshapes(std::move(graph), has_kernels); });
    passes.run("shorten_views", shorten_views);
  }
  passes.run("dead_code", remove_dead_code);
  // A rule that has lost a value would otherwise show as a crash.
  verify(plan.graph);
  if (plan.graph.backend)
    passes.run("outline", [&](Graph whole) { return outline(std::move(whole), phase); });
  KernelChoice choice;
  passes.run("choose_kernels", [&] { choice = choose_kernels(plan.graph); });
  return choice;
}

}  // namespace

std::optional<std::vector<bool>> computed_gradients(Graph graph) {
  const auto results = graph.nodes.back().results;
  try {
    if (needs_eager_ops(graph)) return std::nullopt;
    const std::vector<ValueId> unreached = open_and_expand(graph).unreached;
    std::vector<bool> computed;
    for (const ValueId result : results)
      computed.push_back(std::ranges::count(unreached, result) == 0);
    return computed;
  } catch (const CannotExpand&) {
    return std::nullopt;
  }
}

Plan make_plan(Graph graph, Direction direction) {
  verify(graph);
  Plan plan;
  if (diagnostics().on_check) {
    Graph& reference = plan.notes->reference.emplace(graph);
    if (takes_gradients(reference)) expand_whole(reference);
  }
  plan.number_inputs = number_inputs_of(graph);
  plan.graph = std::move(graph);
  Pipeline passes(plan);

  if (!plan.graph.exits.empty()) passes.run("mark_exits", mark_exits);
  const bool as_recorded = direction == Direction::Forward && needs_eager_ops(plan.graph);
  if (as_recorded && takes_gradients(plan.graph)) expand_whole(plan.graph);
  if (as_recorded)
    plan.graph.acceleration = {.held_back = "a mode of torch asks for eager's own ops"};
  const KernelChoice choice =
      as_recorded ? dispatch_all(plan.graph) : optimize(plan, passes, direction);
  passes.run("fuse", [&] { fuse(plan, choice); });
  // Last, because lifetimes are counted in steps.
  passes.run("plan_memory", [&] { plan_memory(plan, choice); });
  for (const Target* target : targets_of(plan.graph)) {
    if (!plan.conductor) plan.conductor = target->conductor_for(plan);
  }

  plan.steps.shrink_to_fit();
  plan.notes->ops.shrink_to_fit();
  plan.notes->step_seconds.reserve(
      plan.steps.size());  // So that running leaves nothing on the heap.
  if (diagnostics().on_plan)
    diagnostics().on_plan(plan.graph.name + ", from " + plan.graph.origin + "\n" +
                          to_string(plan.graph) + to_string(plan));
  return plan;
}

}  // namespace firesteel
