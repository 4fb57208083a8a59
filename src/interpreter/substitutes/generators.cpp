// The methods of generators.
#include "bytecode/frames.h"
#include "interpreter/substitutes/substitutes.h"

namespace firesteel {
namespace {

bool is_ours(Interpreter& vm, const Call& call) {
  return static_cast<bool>(vm.state_of_generator(call[0]));
}

bool send(Interpreter& vm, const Call& call) {
  return call.takes(2) && is_ours(vm, call) && vm.resume(call[0], call[1], {});
}

bool next(Interpreter& vm, const Call& call) {
  return call.takes(1) && is_ours(vm, call) && vm.resume(call[0], vm.recording.none(), {});
}

template <Literal Name>
bool if_ours(Interpreter& vm, const Call& call) {
  return is_ours(vm, call) && in_prelude<Name>(vm, call);
}

// The instruction after `yield from`'s yield jumps back to the one that sends.
const Instruction* delegation(const Val& state) {
  if (!state || GeneratorState(state->as<VirtualValue>().extent) != GeneratorState::Suspended)
    return nullptr;
  const std::vector<Instruction>& code =
      decode(state->items()[kFrameCode]->object.get()).instructions;
  const Instruction& after = code[state->as<VirtualValue>().position];
  const bool sends = after.op == Op::Jump && code[after.argument].op == Op::Apply &&
                     Intrinsic(code[after.argument].argument) == Intrinsic::Send;
  return sends ? &code[state->as<VirtualValue>().position - 2] : nullptr;
}

bool delegate_of(Interpreter& vm, const Call& call) {
  const Val state = vm.state_of_generator(call[0]);
  return vm.give(delegation(state) != nullptr ? state->items().back() : vm.recording.missing());
}

bool end_delegation(Interpreter& vm, const Call& call) {
  const Val state = vm.state_of_generator(call[0]);
  const Instruction* exit_jump = delegation(state);
  if (exit_jump == nullptr) return false;
  state->items().pop_back();
  state->as<VirtualValue>().position = exit_jump->argument;
  return vm.resume(call[0], call[1], {});
}

bool raise_in(Interpreter& vm, const Call& call) {
  return is_ours(vm, call) && vm.throw_into(call[0], call[1]);
}

}  // namespace

void add_generator_substitutes(SubstituteTable& table) {
  table.add("types:GeneratorType.", "send", send);
  table.add("types:GeneratorType.", "__next__", next);
  table.add("types:GeneratorType.", "throw", if_ours<"throw_into">);
  table.add("types:GeneratorType.", "close", if_ours<"close_generator">);
  table.add(prelude<"delegate_of">(), delegate_of);
  table.add(prelude<"end_delegation">(), end_delegation);
  table.add(prelude<"raise_in">(), raise_in);
}

}  // namespace firesteel
