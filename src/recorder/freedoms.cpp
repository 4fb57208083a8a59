// The sizes and numbers in which a graph may differ from its recording.
#include "recorder/number_links.h"
#include "recorder/state.h"

namespace firesteel {

void GraphRecorder::State::add_variable(const Freedoms::Variable& variable, int32_t in_register) {
  freedoms_.variables.push_back(variable);
  homes_.variables.push_back(in_register);
}

// Makes the call's nodes follow its varying numbers and sizes, or leaves the call out.
void GraphRecorder::State::let_vary(const Call& call, std::span<Node> nodes) {
  if (!call.has_varying() && (!call.has_flexible_tensor || nodes.empty())) return;
  // A binding that dispatches several ops may have chosen them by the sizes.
  const auto links = nodes.size() == casts_ + 1 ? link_numbers(call, nodes.back()) : std::nullopt;
  if (!links) return leave_out("number_decides_shape"_reason);
  bool resizes = call.has_flexible_tensor;
  for (const NumberLink& link : *links) {
    if (link.is_operand) {
      // A plan is not run for a number that its dtypes cannot hold.
      if (!number_range(graph_, nodes.back()).holds(PyFloat_AsDouble(link.number->object)))
        return leave_out("may_raise_for_number"_reason);
      continue;
    }
    // Each value of such a number costs a plan. Sizes come again; counters and rates do not.
    const bool is_position =
        call.has_flexible_tensor && !call.is_in_cycle && !PyFloat_Check(link.number->object);
    if (!link.number->is_size && !is_position) return leave_out("number_decides_shape"_reason);
    resizes = true;
  }
  if (resizes &&
      !std::ranges::all_of(nodes, [&](const Node& node) { return can_resize(graph_, node); }))
    return leave_out("data_decides_shape"_reason);
  for (const NumberLink& link : *links) {
    const Number& number = *link.number;
    if (!link.is_operand) {
      add_variable(
          {kNoValue, static_cast<int32_t>(graph_.nodes.size() - 1), link.argument, link.item},
          number.in_register);
      continue;
    }
    Argument& slot = nodes.back().arguments[link.argument];
    const ValueId value =
        graph_.add_number_input(PyFloat_Check(number.object) ? c10::kDouble : c10::kLong);
    if (link.item >= 0) {
      slot.kind = Argument::Kind::NumberList;
      slot.values.resize(slot.constant.toListRef().size(), kNoValue);
      slot.values[link.item] = value;
    } else {
      slot = {slot.constant.isTensor() ? Argument::Kind::WrappedNumber : Argument::Kind::Value,
              {},
              {value}};
    }
    homes_.inputs.push_back(number.in_register);
  }
}

}  // namespace firesteel
