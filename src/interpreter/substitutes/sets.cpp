#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/substitutes/substitutes.h"

namespace firesteel {
namespace {

// Such as NaN, which is found only by its identity. Other keys may run the program's code.
bool unknown_element(Interpreter& vm, const Call& call) {
  return call[1]->category == Category::Scalar ? vm.call_directly(call) : vm.call_residual(call);
}

bool contains(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  if (call[1]->is_varying()) {
    if (call[0]->is_virtual() || call[0]->fixed) return try_fold(vm, call);
    if (call[0]->is_dirty()) throw NeedsCut();
    vm.recording.note_read(call[0], kWholeContainer);
    if (Val answer = vm.recording.compute(call)) return vm.give(std::move(answer));
  }
  const std::optional<Key> key = key_of(vm.recording, call[1]);
  return key ? vm.give(
                   vm.recording.boolean(static_cast<bool>(find_entry(vm.recording, call[0], *key))))
             : unknown_element(vm, call);
}

template <bool Member>
bool change(Interpreter& vm, const Call& call) {
  if (!call.takes(2) || (call[1]->is_varying() && !call[0]->is_virtual())) return false;
  const std::optional<Key> key = key_of(vm.recording, call[1]);
  if (!key) return unknown_element(vm, call);
  set_membership(vm.recording, call[0], *key, Member);
  return vm.give(vm.recording.none());
}

bool update(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  const Val& source = call[1];
  if (is_bulk(vm.recording, source)) return vm.call_on_bulk(call);
  // Only the real method grows a set's table, and so orders it, as eager does.
  if (source->category == Category::Set || source->category == Category::Dict) {
    if (!call[0]->is_virtual() ||
        (!source->is_virtual() && !source->fixed && source->category == Category::Set))
      return false;
    if (const Foldability found = foldability_of(vm.recording, {&source, 1});
        found.foldable && !found.varying) {
      add_all(vm.recording, call[0],
              Peek(vm.recording, Peek::Externals::Copied).object(source).get());
      return vm.give(vm.recording.none());
    }
  }
  return in_prelude<"add_each">(vm, call);
}

bool make_set(Interpreter& vm, const Call& call) {
  return call.takes(0) ? vm.give(new_set(vm.recording))
                       : folded_or_in_prelude<"set_display">(vm, call);
}

// The operators of sets decline all but sets, without reading them.
bool set_operator(Interpreter& vm, const Call& call) {
  return call.takes(2) && call[1]->category != Category::Set &&
         vm.give(vm.recording.constant(Py_NotImplemented));
}

}  // namespace

void add_set_substitutes(SubstituteTable& table) {
  table.add("builtins:", "set", make_set);
  table.add("builtins:", "set.__contains__ frozenset.__contains__", contains);
  table.add("builtins:set.", "add", change<true>);
  table.add("builtins:set.", "discard", change<false>);
  table.add("builtins:set.", "remove", in_prelude<"remove_from_set">);
  table.add("builtins:set.", "update", update);
  table.add("builtins:set.", "__ior__", in_prelude<"set_union_in_place">);
  for (const char* owner : {"builtins:set.", "builtins:frozenset."}) {
    table.add(owner, "__eq__ __ne__ __and__ __or__ __sub__ __xor__", set_operator);
  }
}

}  // namespace firesteel
