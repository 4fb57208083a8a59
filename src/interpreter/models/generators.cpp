// The methods of generators that were made in the trace.
#include "bytecode/frames.h"
#include "interpreter/models/models.h"

namespace firesteel {
namespace {

bool is_ours(const Call& call) { return call[0]->is_virtual(ObjectKind::Generator); }

bool send(Interpreter& vm, const Call& call) {
  return call.takes(2) && is_ours(call) && vm.resume(call[0], call[1], {});
}

bool next(Interpreter& vm, const Call& call) {
  return call.takes(1) && is_ours(call) && vm.resume(call[0], vm.heap.none(), {});
}

template <Literal Name>
bool if_ours(Interpreter& vm, const Call& call) {
  return is_ours(call) && in_prelude<Name>(vm, call);
}

// The instruction after `yield from`'s yield jumps back to the one that sends.
const Instruction* delegation(const Val& generator) {
  if (!generator->is_virtual() || GeneratorState(generator->extent) != GeneratorState::Suspended)
    return nullptr;
  const std::vector<Instruction>& code =
      decode(generator->items[kFrameCode]->object.get()).instructions;
  const Instruction& after = code[generator->position];
  const bool sends = after.op == Op::Jump && code[after.argument].op == Op::Apply &&
                     Intrinsic(code[after.argument].argument) == Intrinsic::Send;
  return sends ? &code[generator->position - 2] : nullptr;
}

bool delegate_of(Interpreter& vm, const Call& call) {
  return vm.give(delegation(call[0]) != nullptr ? call[0]->items.back() : vm.heap.missing());
}

bool end_delegation(Interpreter& vm, const Call& call) {
  const Instruction* exit_jump = delegation(call[0]);
  if (exit_jump == nullptr) return false;
  call[0]->items.pop_back();
  call[0]->position = exit_jump->argument;
  return vm.resume(call[0], call[1], {});
}

bool raise_in(Interpreter& vm, const Call& call) {
  return is_ours(call) && vm.throw_into(call[0], call[1]);
}

}  // namespace

void add_generator_models(ModelTable& table) {
  table.add("types:GeneratorType.", "send", send);
  table.add("types:GeneratorType.", "__next__", next);
  table.add("types:GeneratorType.", "throw", if_ours<"throw_into">);
  table.add("types:GeneratorType.", "close", if_ours<"close_generator">);
  table.add(prelude<"delegate_of">(), delegate_of);
  table.add(prelude<"end_delegation">(), end_delegation);
  table.add(prelude<"raise_in">(), raise_in);
}

}  // namespace firesteel
