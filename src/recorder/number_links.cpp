// A binding that dispatches one op hands it the Python numbers unchanged, each in the argument that
// has its keyword or its position. A link is made only if that explains every place where the
// number's value shows, or if there is just one such place.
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

// -1 if the schema has no such argument.
int32_t argument_for(const Number& number, const std::vector<c10::Argument>& declared) {
  if (!number.keyword.empty()) {
    const auto found = std::ranges::find(declared, number.keyword, &c10::Argument::name);
    return found == declared.end() ? -1 : static_cast<int32_t>(found - declared.begin());
  }
  // A list in the last place may be spread over the remaining positions, as in `view(2, 3)`.
  const auto positional = std::ranges::count(declared, false, &c10::Argument::kwarg_only);
  return static_cast<int32_t>(std::min<int64_t>(number.position, positional - 1));
}

// Empty if they are not certain.
std::vector<Slot> slots_of(const Number& number, const GraphRecorder::Call& call,
                           const Node& node) {
  const auto& declared = node.op.schema().arguments();
  std::vector<Slot> all = slots_holding(node, number.object);
  std::vector<Slot> unclaimed = all, own;
  size_t twins = 0;
  for (const Number& other : call.numbers) {
    if (&other != &number && (PyBool_Check(other.object) ||
                              PyObject_RichCompareBool(other.object, number.object, Py_EQ) == 0))
      continue;
    ++twins;
    const int32_t argument = argument_for(other, declared);
    // A lone number stands for all the items of a list of fixed length, as in `padding=1`.
    const bool fills = argument >= 0 && declared[argument].N() && !other.in_sequence &&
                       std::ranges::count(call.numbers, argument, [&](const Number& n) {
                         return argument_for(n, declared);
                       }) == 1;
    for (auto slot = unclaimed.begin();
         (slot = std::ranges::find(slot, unclaimed.end(), argument, &Slot::argument)) !=
         unclaimed.end();) {
      if (&other == &number) own.push_back(*slot);
      slot = unclaimed.erase(slot);
      if (!fills) break;
    }
  }
  if (twins == 1 && all.size() == 1) return all;
  return std::ranges::all_of(unclaimed, &Slot::shows_default) ? own : std::vector<Slot>();
}

}  // namespace

std::optional<std::vector<NumberLink>> link_numbers(const GraphRecorder::Call& call,
                                                    const Node& node) {
  std::vector<NumberLink> links;
  for (const Number& number : call.numbers) {
    if (number.in_register < 0) continue;
    const auto slots =
        is_graph_number(number.object) ? slots_of(number, call, node) : std::vector<Slot>();
    if (slots.empty()) return std::nullopt;
    for (const Slot& slot : slots) {
      const c10::Argument& declared = node.op.schema().arguments()[slot.argument];
      const bool is_operand =
          op_info(node.op).pointwise && (kind_of(declared) == c10::TypeKind::TensorType ||
                                         kind_of(declared) == c10::TypeKind::NumberType ||
                                         *declared.real_type() == *c10::ListType::ofNumbers());
      links.push_back({&number, slot.argument, slot.item, is_operand});
    }
  }
  return links;
}

}  // namespace firesteel
