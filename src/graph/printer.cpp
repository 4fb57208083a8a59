#include <sstream>

#include "graph/call_out.h"

namespace firesteel {
namespace {

void print_values(std::ostream& out, c10::ArrayRef<ValueId> values, const Graph* typed = nullptr) {
  const char* separator = "";
  for (const ValueId value : values) {
    out << std::exchange(separator, ", ");
    if (value == kNoValue) {
      out << "None";
      continue;
    }
    out << '%' << value;
    if (typed == nullptr) continue;
    out << ": " << typed->layout(value).dtype;
    if (!typed->values[value].is_number) out << c10::IntArrayRef(typed->layout(value).sizes);
  }
}

void print_argument(std::ostream& out, const Argument& argument) {
  if (argument.value() != kNoValue) {
    print_values(out, argument.values);
  } else if (argument.kind != Argument::Kind::Constant) {
    out << '[';
    print_values(out, argument.values);
    out << ']';
  } else if (argument.constant.isCapsule()) {
    out << static_cast<CallOut&>(*argument.constant.toCapsule()).name();
  } else if (!argument.constant.isTensor()) {
    out << argument.constant;
  } else if (const at::Tensor& tensor = argument.constant.toTensor(); !tensor.defined()) {
    out << "None";
  } else if (tensor.dim() == 0 && tensor.is_cpu()) {
    out << c10::IValue(tensor.item());
  } else {
    out << "constant" << tensor.sizes();
  }
}

}  // namespace

std::string to_string(const Graph& graph, const Node& node) {
  std::ostringstream out;
  print_values(out, node.results, &graph);
  out << (node.results.empty() ? "" : " = ") << node.op.operator_name() << '(';
  const char* separator = "";
  for (const Argument& argument : node.arguments) {
    out << std::exchange(separator, ", ");
    print_argument(out, argument);
  }
  out << ')';
  return out.str();
}

std::string to_string(const Graph& graph) {
  std::ostringstream out;
  out << "graph(";
  print_values(out, graph.inputs, &graph);
  out << "):\n";
  for (const Node& node : graph.nodes) out << "  " << to_string(graph, node) << '\n';
  out << "  return ";
  print_values(out, graph.outputs);
  out << '\n';
  return out.str();
}

}  // namespace firesteel
