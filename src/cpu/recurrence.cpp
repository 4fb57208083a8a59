// GRU and plain recurrent layers, as ATen spells them on the CPU: one product for all of a layer's
// inputs, and one for each step's state.
#include <ATen/autocast_mode.h>

#include "cpu/rewrites.h"
#include "cpu/tuning.h"
#include "ops/graph_builder.h"

namespace firesteel::cpu {
namespace {

Expr next_state(std::string_view op, const Expr& by_input, const Expr& by_state,
                const Expr& state) {
  if (op != "gru") return (by_state + by_input).call(op == "rnn_tanh" ? "tanh" : "relu");
  const int64_t width = state.sizes()[1];
  const auto gate = [&](const Expr& all, int64_t index) {
    return all.call("narrow", {1, index * width, width});
  };
  const Expr reset = (gate(by_state, 0) + gate(by_input, 0)).call("sigmoid");
  const Expr update = (gate(by_state, 1) + gate(by_input, 1)).call("sigmoid");
  const Expr fresh = (gate(by_input, 2) + gate(by_state, 2) * reset).call("tanh");
  return (state - fresh) * update + fresh;
}

}  // namespace

bool unroll_recurrence(GraphBuilder& b, const Node& node) {
  if (node.op.schema().overload_name() != "input" || c10::isReducedFloatingType(b.dtype) ||
      at::autocast::is_autocast_enabled(c10::kCPU) || b.graph.backend)
    return false;
  const auto flag = [&](const char* name) { return constant_of(node, name).toBool(); };
  const int64_t layers = constant_of(node, "num_layers").toInt(),
                directions = flag("bidirectional") ? 2 : 1;
  const int64_t time = flag("batch_first") ? 1 : 0;
  Expr input = b.operand(node, 0);
  const int64_t steps = input.sizes()[time];
  // A plan for each length would cost more than it saves.
  if (steps * layers * directions > kMostCells || b.graph.values[input.value()].is_resized ||
      (flag("train") && constant_of(node, "dropout").toDouble() != 0 && layers > 1))
    return false;
  const auto weights = node.arguments[2].values;
  const int64_t each = std::ssize(weights) / (layers * directions);
  if (time == 1) input = input.call("transpose.int", {0, 1});
  std::vector<Expr> last_states;
  for (int64_t layer = 0; layer < layers; ++layer) {
    std::vector<Expr> outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t cell = layer * directions + direction;
      const auto weight = [&](int64_t i) {
        return i < each ? b.value(weights[cell * each + i]) : Expr();
      };
      const Expr by_inputs = input.call("linear", {weight(0), weight(2)});
      Expr state = b.operand(node, 1).call("select.int", {0, cell});
      std::vector<Expr> states(steps);
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t step = direction == 0 ? i : steps - 1 - i;
        const Expr by_state = state.call("linear", {weight(1), weight(3)});
        state = states[step] =
            next_state(name_of(node), by_inputs.call("select.int", {0, step}), by_state, state);
      }
      outputs.push_back(b.call_giving(
          "stack", {states, 0}, {b.contiguous({steps, state.sizes()[0], state.sizes()[1]})})[0]);
      // Not `state` itself: gradients would then enter at each step, and each would be a region.
      last_states.push_back(outputs.back().call("select.int", {0, direction == 0 ? steps - 1 : 0}));
    }
    input = directions == 1 ? outputs[0] : b.call("cat", {outputs, 2});
  }
  b.define("clone", {time == 1 ? input.call("transpose.int", {0, 1}) : input}, node.results[0]);
  b.define("stack", {last_states, 0}, node.results[1]);
  return true;
}

}  // namespace firesteel::cpu
