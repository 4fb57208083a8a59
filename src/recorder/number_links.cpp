// A binding that dispatches one op hands it each Python number unchanged and in one place, so the
// number is found again by its value.
#include "recorder/number_links.h"

#include <bit>

#include "ops/op_info.h"

namespace firesteel {
namespace {

bool holds(const c10::IValue& argument, PyObject* number) {
  if (argument.isTensor()) {
    const at::Tensor& tensor = argument.toTensor();
    return tensor.defined() && tensor.unsafeGetTensorImpl()->is_wrapped_number() &&
           holds(tensor.item(), number);
  }
  if (!PyFloat_Check(number))
    return argument.isInt() && argument.toInt() == PyLong_AsLongLong(number);
  return argument.isDouble() && std::bit_cast<uint64_t>(argument.toDouble()) ==
                                    std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(number));
}

// Plain integers are sizes, dimensions and choices; only operands are sure to leave layouts alone.
bool takes_operand(const c10::Argument& declared) {
  c10::TypePtr type = declared.type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  return type->kind() == c10::TypeKind::TensorType || type->kind() == c10::TypeKind::NumberType;
}

}  // namespace

std::optional<std::vector<Argument*>> find_number_slots(const GraphRecorder::Call& call,
                                                        std::span<Node> nodes) {
  std::vector<Argument*> slots;
  if (call.varying_numbers.empty()) return slots;
  if (nodes.size() != 1 || !op_info(nodes[0].op).pointwise) return std::nullopt;
  const auto& declared = nodes[0].op.schema().arguments();
  for (const GraphRecorder::Input& number : call.varying_numbers) {
    const auto is_twin = [&](PyObject* other) {
      return PyObject_RichCompareBool(other, number.object, Py_EQ) != 0;
    };
    if (!is_graph_number(number.object) || std::ranges::any_of(call.fixed_numbers, is_twin))
      return std::nullopt;
    std::vector<size_t> places;
    for (size_t i = 0; i < declared.size(); ++i) {
      if (takes_operand(declared[i]) && holds(nodes[0].arguments[i].constant, number.object))
        places.push_back(i);
    }
    // Beside another place, one that shows its default was left to it.
    if (places.size() > 1) {
      std::erase_if(places, [&](size_t i) {
        return declared[i].default_value() && holds(*declared[i].default_value(), number.object);
      });
    }
    if (places.size() != 1 ||
        std::ranges::find(slots, &nodes[0].arguments[places[0]]) != slots.end())
      return std::nullopt;
    slots.push_back(&nodes[0].arguments[places[0]]);
  }
  return slots;
}

}  // namespace firesteel
