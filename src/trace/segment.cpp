#include "trace/segment.h"

namespace firesteel {

Registers NodeExit::registers_from(const Registers& of_segment, std::vector<Ref> tensors) const {
  Registers registers(register_count);
  for (const Move& move : borrowed) registers[move.to] = of_segment[move.from];
  for (size_t i = 0; i < kept.size(); ++i) registers[kept[i]] = std::move(tensors[i]);
  return registers;
}

size_t Segment::size() const {
  size_t size = checks.sequence.size() + effects.size() + (program ? program->size() : 0);
  for (const NodeExit& node_exit : node_exits) size += node_exit.size();
  return size;
}

void apply_effects(const Ending& ending, Builder& builder) {
  if (ending.overrides) exchange_overrides(*ending.overrides);
  const HiddenOverrides hidden(ending.overrides.has_value());
  for (const Effect& effect : ending.effects) {
    const std::vector<Operand>& operands = effect.operands.arguments;
    const auto operand = [&](size_t index) { return builder.get(operands[index]); };
    switch (effect.kind) {
      case Effect::Kind::Call: checked(builder.invoke(effect.operands)); break;
      case Effect::Kind::Build: operand(0); break;
      case Effect::Kind::SetItem:
        if (PyObject* value = operand(2)) {
          checked(PyDict_SetItem(operand(0), operand(1), value));
        } else {
          checked(PyDict_DelItem(operand(0), operand(1)));
        }
        break;
      case Effect::Kind::SetCell: checked(PyCell_Set(operand(0), operand(1))); break;
      case Effect::Kind::SetField:
        checked(Py_TYPE(operand(0))->tp_descr_set(operand(0), operand(1), operand(2)));
        break;
      case Effect::Kind::FillGenerator:
        builder.fill_generator(operand(0), ending.blueprint.objects[operands[1].index]);
        break;
    }
  }
}

std::vector<bool> registers_read(const Segment& segment) {
  std::vector<bool> read(segment.register_count);
  const auto mark = [&](const std::vector<Operand>& operands) {
    for (const Operand operand : operands) {
      if (operand.kind == Operand::Kind::Register) read[operand.index] = true;
    }
  };
  for (const ObjectPlan& object : segment.blueprint.objects) {
    for (const auto& operands : {object.items, object.fields, {object.type, object.attributes}})
      mark(operands);
  }
  for (const Effect& effect : segment.effects) {
    for (const auto& operands : {effect.operands.arguments, {effect.operands.callable}})
      mark(operands);
  }
  const Exit& exit = segment.exit;
  for (const auto& operands :
       {exit.carried, exit.call.arguments, {exit.value, exit.call.callable, exit.handled}}) {
    mark(operands);
  }
  for (const VisibleFrame& frame : exit.frames) {
    for (const auto& operands : {frame.variables, {frame.globals}}) mark(operands);
  }
  for (const NodeExit& node_exit : segment.node_exits) {
    for (const NodeExit::Move& move : node_exit.borrowed) read[move.from] = true;
  }
  if (segment.program) {
    for (const int32_t input : segment.program->homes().inputs) read[input] = true;
    for (const int32_t variable : segment.program->homes().variables) read[variable] = true;
  }
  return read;
}

std::string to_string(const Segment& segment) {
  constexpr const char* kExits[] = {"return", "raise", "call", "continue"};
  return "segment: " + std::to_string(segment.checks.sequence.size()) + " checks, " +
         std::to_string(segment.effects.size()) + " effects\n" +
         (segment.program ? segment.program->describe() : "") +
         "exit: " + kExits[static_cast<size_t>(segment.exit.kind)] + " " +
         (segment.exit.stop ? segment.exit.located_reason() : "") + "\n";
}

}  // namespace firesteel
