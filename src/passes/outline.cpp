// A back end runs a whole graph in one grad mode, on tensors alone. So a run ends where the mode
// has to change, and at a node that it cannot take.
#include "passes/outline.h"

#include <unordered_set>

#include "graph/call_out.h"
#include "ops/effects.h"
#include "ops/graph_builder.h"
#include "ops/op_info.h"
#include "passes/usage.h"

namespace firesteel {
namespace {

class Outliner {
 public:
  Outliner(Graph graph, const char* phase) : graph_(std::move(graph)), phase_(phase) {}

  Graph run() && {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      pass_numbers_as_tensors(node);
      graph_.append(std::move(node));
    }
    run_of_.resize(graph_.values.size(), -1);
    sharers_.resize(graph_.values.size());
    for (const GraphValue& value : graph_.values) ++sharers_[value.storage];
    whole_ = std::make_shared<const Graph>(graph_);
    graph_.nodes.clear();
    const Usage usage(*whole_);
    is_output_.resize(graph_.values.size());
    for (const ValueId output : graph_.outputs) is_output_[output] = true;
    last_reader_ = usage.last_reader;
    find_views_for_torch();
    for (int32_t index = 0; index < std::ssize(whole_->nodes); ++index) place(index);
    end_run();
    return std::move(graph_);
  }

 private:
  // A back end would take a number for a constant.
  void pass_numbers_as_tensors(Node& node) {
    if (!op_info(node.op).pointwise || node.results.size() != 1) return;
    const c10::ScalarType dtype = graph_.layout(node.results[0]).dtype;
    for (Argument& argument : node.arguments) {
      if (argument.kind != Argument::Kind::WrappedNumber ||
          (dtype != c10::kFloat && dtype != c10::kDouble))
        continue;
      // Where a Python number is wrapped, whatever the device of the other operands.
      const Layout wrapped = Layout::contiguous({}, dtype, c10::kCPU);
      GraphBuilder builder(graph_, wrapped);
      argument = builder
                     .call_giving("scalar_tensor",
                                  {builder.value(argument.value()), Expr::of_constant(dtype)},
                                  {wrapped})[0]
                     .argument();
    }
  }

  // A view remembers how it was made, which decides whether autograd lets it be written.
  void find_views_for_torch() {
    keeps_views_.resize(graph_.values.size());
    for (const ValueId output : graph_.outputs) {
      if (graph_.storage(output) != output) keeps_views_[graph_.storage(output)] = true;
    }
    for (const Node& node : whole_->nodes) {
      if (!node.taped) continue;
      for (const ValueId written : effects_of(*whole_, node).writes)
        keeps_views_[graph_.storage(written)] = true;
    }
  }

  [[nodiscard]] bool can_take(const Node& node) const {
    bool fits = !op_info(node.op).foreign;
    node.for_each_operand([&](ValueId value) { fits &= !whole_->values[value].is_number; });
    for (const Argument& argument : node.arguments) fits &= !argument.constant.isGenerator();
    for (const ValueId result : node.results)
      fits &= result == kNoValue || whole_->storage(result) == result ||
              !keeps_views_[whole_->storage(result)];
    for (const ValueId written : effects_of(*whole_, node).writes) {
      // It has to see every name of the memory that it writes, or there must be only one.
      const ValueId storage = whole_->storage(written);
      fits &= run_of_[storage] == run_ ||
              (sharers_[storage] == 1 && !node.taped && whole_->layout(storage).dense());
    }
    return fits;
  }

  void place(int32_t index) {
    const Node& node = whole_->nodes[index];
    if (node.region) {
      node.for_each_operand([&](ValueId value) { is_output_[value] = true; });
      return joins_.push_back(index);
    }
    bool minds_mode = node.taped, reads_tensors = false;
    node.for_each_operand([&](ValueId value) {
      minds_mode |= whole_->values[value].requires_grad;
      reads_tensors |= !whole_->values[value].is_number;
    });
    // A taped node needs the histories that the joins give.
    if ((minds_mode && grad_enabled_.value_or(node.taped) != node.taped) ||
        (node.taped && !joins_.empty()))
      end_run();
    if (!can_take(node)) {
      // What only turns a number into a tensor can go before the open run.
      if (reads_tensors || name_of(node) != "scalar_tensor") end_run();
      return graph_.append(node);
    }
    if (minds_mode) grad_enabled_ = node.taped;
    nodes_.push_back(index);
    for (const ValueId result : node.results) {
      if (result != kNoValue && whole_->values[result].producer == index) run_of_[result] = run_;
    }
  }

  void end_run() {
    if (!nodes_.empty()) graph_.append(call_for_run());
    for (const int32_t join : std::exchange(joins_, {})) graph_.append(whole_->nodes[join]);
    grad_enabled_.reset();
    ++run_;
  }

  Node call_for_run() {
    Excerpt excerpt = {whole_, std::exchange(nodes_, {}), {}, {}, {}, phase_};
    std::unordered_set<ValueId> seen;
    bool has_effects = false;
    for (const int32_t index : excerpt.nodes) {
      const Node& node = whole_->nodes[index];
      node.for_each_operand([&](ValueId value) {
        if (run_of_[value] != run_ && seen.insert(value).second) excerpt.inputs.push_back(value);
      });
      const Effects effects = effects_of(*whole_, node);
      has_effects |= effects.irreversible;
      for (const ValueId value : effects.writes) {
        if (run_of_[whole_->storage(value)] != run_)
          excerpt.written.push_back(whole_->storage(value));
      }
      for (const ValueId value : node.results) {
        if (value == kNoValue || whole_->values[value].producer != index) continue;
        graph_.values[value].producer = static_cast<int32_t>(graph_.nodes.size());
        if (is_output_[value] || last_reader_[value] > excerpt.nodes.back())
          excerpt.outputs.push_back(value);
      }
    }
    Node call = {
        .op = find_op(has_effects ? "firesteel::outlined_with_effects" : "firesteel::outlined"),
        .arguments = {{Argument::Kind::TensorList,
                       {},
                       {excerpt.inputs.begin(), excerpt.inputs.end()}}},
        .results = {excerpt.outputs.begin(), excerpt.outputs.end()}};
    call.grad_enabled = call.taped = grad_enabled_.value_or(false);
    call.arguments.push_back(Argument::of_constant(
        c10::IValue::make_capsule(graph_.backend->adopt(std::move(excerpt)))));
    return call;
  }

  Graph graph_;
  const char* phase_;
  std::shared_ptr<const Graph> whole_;
  // By value.
  std::vector<int32_t> run_of_, sharers_, last_reader_;
  std::vector<bool> is_output_, keeps_views_;
  // Of the open run. Joins compute nothing, so they wait for its end.
  int32_t run_ = 0;
  std::vector<int32_t> nodes_, joins_;
  std::optional<bool> grad_enabled_;
};

}  // namespace

Graph outline(Graph graph, const char* phase) { return Outliner(std::move(graph), phase).run(); }

}  // namespace firesteel
