#include "cuda/unfused.h"

#include <unordered_set>

namespace firesteel::cuda {
namespace {

// A loop reads through these, and so they are no part of its group.
const Node* expansion_giving(const Graph& graph, ValueId value) {
  const int32_t producer = graph.values[value].producer;
  return producer >= 0 && name_of(graph.nodes[producer]) == "expand" ? &graph.nodes[producer]
                                                                     : nullptr;
}

}  // namespace

Unfused::Unfused(const Graph& graph, const Group& group)
    : loads(group.loads),
      ops(static_cast<uint32_t>(group.nodes.size())),
      has_halves(
          std::ranges::any_of(group.entries, c10::isReducedFloatingType, &Assignment::dtype)) {
  std::unordered_set<ValueId> needed;
  for (const Group::Definition& definition : group.definitions) {
    results.push_back({definition.value, definition.fresh});
    needed.insert(definition.value);
  }
  std::vector<int32_t> nodes = group.nodes, kept;
  std::ranges::sort(nodes, std::greater());
  for (const int32_t index : nodes) {
    if (!needed.contains(graph.nodes[index].results[0])) continue;
    kept.push_back(index);
    graph.nodes[index].for_each_operand([&](ValueId value) {
      needed.insert(value);
      while (const Node* expansion = expansion_giving(graph, value))
        needed.insert(value = expansion->arguments[0].value());
    });
  }
  for (auto index = kept.rbegin(); index != kept.rend(); ++index)
    import(graph, group, graph.nodes[*index]);
  for (const Result& result : results) own_.outputs.push_back(imported_.at(result.value));
  imported_ = {};
}

ValueId Unfused::import(const Graph& graph, const Group& group, ValueId value) {
  if (const auto known = imported_.find(value); known != imported_.end()) return known->second;
  const GraphValue& original = graph.values[value];
  const bool is_there = original.is_number ||
                        std::ranges::find(group.loads, value) != group.loads.end() ||
                        std::ranges::find(group.tables, value) != group.tables.end() ||
                        std::ranges::find(results, value, &Result::value) != results.end();
  if (const Node* expansion = is_there ? nullptr : expansion_giving(graph, value)) {
    import(graph, group, *expansion);
    return imported_.at(value);
  }
  sources_.push_back(is_there ? value : kNoValue);
  return imported_[value] = original.is_number ? own_.add_number_input(original.layout.dtype)
                                               : own_.add_input(original.layout);
}

void Unfused::import(const Graph& graph, const Group& group, Node node) {
  for (Argument& argument : node.arguments) {
    for (ValueId& value : argument.values) value = import(graph, group, value);
  }
  const auto [known, is_new] = imported_.try_emplace(node.results[0]);
  if (is_new) known->second = own_.add_tensor(graph.layout(node.results[0]), 0);
  node.results[0] = known->second;
  node.grad_enabled = false;
  own_.append(std::move(node));
}

void Unfused::run(const Workspace& workspace) const {
  const Graph& graph = workspace.plan().graph;
  std::vector<at::Tensor> tensors(sources_.size()), outputs(results.size());
  std::vector<PlanInput> inputs(sources_.size());
  for (size_t i = 0; i < sources_.size(); ++i) {
    const GraphValue& input = own_.values[own_.inputs[i]];
    if (input.is_number) {
      inputs[i].number = workspace.number(sources_[i]);
      continue;
    }
    const Layout& layout = input.layout;
    tensors[i] =
        sources_[i] != kNoValue ? tensor_at(workspace.read(sources_[i]), layout) : allocate(layout);
    inputs[i].tensor = &tensors[i];
  }
  run_unfused(own_, inputs, outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    const ValueId value = results[i].value;
    if (results[i].is_new) tensor_at(workspace.write(value), graph.layout(value)).copy_(outputs[i]);
  }
}

std::string Unfused::names() const {
  std::string text;
  for (const Node& node : own_.nodes) text.append(text.empty() ? "" : " ").append(name_of(node));
  return text;
}

}  // namespace firesteel::cuda
