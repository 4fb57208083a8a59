#pragma once

#include <ATen/Context.h>

#include <span>

#include "ops/effects.h"
#include "ops/op_info.h"

namespace firesteel {

// Puts back the default generators that the nodes draw from, so that running them leaves no trace.
class KeptRandomState {
 public:
  KeptRandomState() = default;
  KeptRandomState(const Graph& graph, std::span<const Node> nodes) {
    for (const Node& node : nodes) {
      if (!op_info(node.op).seeded || !effects_of(graph, node).draws_random) continue;
      if (const Layout* result = graph.result_layout(node)) keep(result->device);
      node.for_each_operand([&](ValueId value) { keep(graph.layout(value).device); });
    }
  }
  ~KeptRandomState() {
    for (auto& [generator, state] : kept_) generator.set_state(state);
  }
  KeptRandomState(const KeptRandomState&) = delete;
  KeptRandomState& operator=(const KeptRandomState&) = delete;

  // The draws are to stand after all.
  void dismiss() { kept_.clear(); }

  void keep(c10::Device device) {
    // The meta device has no generator, and its ops may draw from the host's.
    at::Generator generator =
        at::globalContext().defaultGenerator(device.is_meta() ? c10::kCPU : device);
    if (std::ranges::none_of(kept_, [&](const auto& each) { return each.first == generator; }))
      kept_.emplace_back(generator, generator.get_state());
  }

 private:
  std::vector<std::pair<at::Generator, at::Tensor>> kept_;
};

}  // namespace firesteel
