// A binding that dispatches one op hands it the Python numbers unchanged and in their order. So a
// number is found again by its value, and equal numbers are told apart by their turn.
#include "recorder/number_links.h"

#include <bit>

#include "ops/op_info.h"

namespace firesteel {
namespace {

using Number = GraphRecorder::Number;

bool holds(const c10::IValue& slot, PyObject* number) {
  if (slot.isTensor()) {
    const at::Tensor& tensor = slot.toTensor();
    return tensor.defined() && tensor.unsafeGetTensorImpl()->is_wrapped_number() &&
           holds(tensor.item(), number);
  }
  if (slot.isInt()) return !PyFloat_Check(number) && slot.toInt() == PyLong_AsLongLong(number);
  return slot.isDouble() && std::bit_cast<uint64_t>(slot.toDouble()) ==
                                std::bit_cast<uint64_t>(PyFloat_AsDouble(number));
}

c10::TypeKind kind_of(const c10::Argument& declared) {
  c10::TypePtr type = declared.real_type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  return type->kind();
}

struct Slot {
  int32_t argument, item;
  bool shows_default;
};

std::vector<Slot> slots_holding(const Node& node, PyObject* number) {
  using enum c10::TypeKind;
  std::vector<Slot> slots;
  const auto& declared = node.op.schema().arguments();
  for (int32_t i = 0; i < std::ssize(declared); ++i) {
    const c10::TypeKind kind = kind_of(declared[i]);
    if (kind == ScalarTypeType || kind == LayoutType || kind == MemoryFormatType) continue;
    const c10::IValue& constant = node.arguments[i].constant;
    const c10::IValue usual = declared[i].default_value().value_or(c10::IValue());
    if (holds(constant, number)) slots.push_back({i, -1, holds(usual, number)});
    for (int32_t item = 0; constant.isList() && item < std::ssize(constant.toListRef()); ++item) {
      if (holds(constant.toListRef()[item], number))
        slots.push_back({i, item, usual.isList() && usual == constant});
    }
  }
  return slots;
}

std::optional<Slot> slot_of(const Number& number, const GraphRecorder::Call& call,
                            const Node& node) {
  const auto& declared = node.op.schema().arguments();
  const auto argument_of = [&](const Number& any) {
    const auto found = std::ranges::find(declared, any.keyword, &c10::Argument::name);
    return found == declared.end() ? -1 : static_cast<int32_t>(found - declared.begin());
  };
  const int32_t named = argument_of(number);
  std::vector<Slot> slots = slots_holding(node, number.object);
  size_t twins = 0, turn = 0;
  bool in_doubt = false;
  for (const Number& other : call.numbers) {
    if (&other != &number && PyObject_RichCompareBool(other.object, number.object, Py_EQ) == 0)
      continue;
    const int32_t argument = argument_of(other);
    if (argument != named) {
      std::erase_if(slots, [&](const Slot& slot) { return slot.argument == argument; });
    } else if (PyBool_Check(other.object)) {
      in_doubt = true;
    } else {
      if (&other == &number) turn = twins;
      ++twins;
      // A keyword that the schema spells otherwise says nothing of order.
      in_doubt |= (argument < 0 && !other.keyword.empty()) ||
                  PyFloat_Check(other.object) != PyFloat_Check(number.object);
    }
  }
  if (named >= 0) std::erase_if(slots, [&](const Slot& slot) { return slot.argument != named; });
  if (slots.size() < twins || (in_doubt && slots.size() > 1)) return std::nullopt;
  // The slots that are left over must have been left to their defaults.
  const bool rest_is_default =
      std::all_of(slots.begin() + static_cast<ptrdiff_t>(twins), slots.end(),
                  [](const Slot& slot) { return slot.shows_default; });
  return rest_is_default ? std::optional(slots[turn]) : std::nullopt;
}

}  // namespace

std::optional<std::vector<NumberLink>> link_numbers(const GraphRecorder::Call& call,
                                                    const Node& node) {
  std::vector<NumberLink> links;
  for (const Number& number : call.numbers) {
    if (number.in_register < 0) continue;
    const auto slot = is_graph_number(number.object) ? slot_of(number, call, node) : std::nullopt;
    if (!slot) return std::nullopt;
    const c10::TypeKind kind = kind_of(node.op.schema().arguments()[slot->argument]);
    const bool is_operand = op_info(node.op).pointwise && (kind == c10::TypeKind::TensorType ||
                                                           kind == c10::TypeKind::NumberType);
    links.push_back({&number, slot->argument, slot->item, is_operand});
  }
  return links;
}

}  // namespace firesteel
