// Iterators that draw on other iterators. A virtual one is the call that would make it in its
// present state, so the real thing is what escapes.
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"

namespace firesteel {
namespace {

// adapter(class, *iterators, **keywords), once the prelude has made the iterators.
bool make_adapter(Interpreter& vm, const Call& call) {
  Vals parts(call.arguments.begin(),
             call.arguments.begin() + static_cast<ptrdiff_t>(call.positional()));
  if (call.keywords) parts.push_back(keywords_of(vm.recording, call));
  const Val adapter = vm.recording.make(ObjectKind::Made, as_class(call[0]), std::move(parts));
  adapter->as<VirtualValue>().extent = call.keywords ? 1 : 0;
  return vm.give(adapter);
}

// iterator_with_state(class, state)
bool make_with_state(Interpreter& vm, const Call& call) {
  return vm.give(vm.recording.make(ObjectKind::Made, as_class(call[0]),
                                   {vm.recording.constant(prelude<"build_iterator">()), call[1]}));
}

// Building an adapter calls `iter` on its sources, and a class's `__iter__` may well start it
// again.
bool going_on(Interpreter& vm, const Call& call) {
  const Val method = vm.recording.lookup(call[0]->type, "__iter__"_id);
  if (wrapped_slot(method) == reinterpret_cast<void*>(PyObject_SelfIter)) return vm.give(call[0]);
  return vm.give(vm.recording.make(ObjectKind::Made, &PyMap_Type, {call.callee, call[0]}));
}

bool is_virtual(Interpreter& vm, const Call& call) {
  return vm.give(vm.recording.boolean(call[0]->is_virtual()));
}

bool set_index(Interpreter& vm, const Call& call) {
  if (call[0]->is_virtual()) call[0]->items()[2] = call[1];
  return vm.give(vm.recording.none());
}

}  // namespace

bool advance_adapter(Interpreter& vm, const Val& adapter, const Val& otherwise) {
  Recording& recording = vm.recording;
  const Vals& parts = adapter->items();
  if (adapter->is_made_by(prelude<"going_on">()))
    return vm.call("builtins:next"_object, otherwise ? Vals{parts[1], otherwise} : Vals{parts[1]});
  const Val end = otherwise ? otherwise : recording.constant(FIRESTEEL_PRELUDE "RAISE"_object);
  if (adapter->is_made_by(prelude<"build_iterator">()))
    return vm.call(prelude<"next_with_state">(), {adapter, parts[1], end});
  if (adapter->type == &PyEnum_Type)
    return vm.call(prelude<"next_enumerated">(), {adapter, parts[1], parts[2], end});
  if (adapter->type == &PyZip_Type) {
    const bool is_strict = adapter->as<VirtualValue>().extent != 0;
    return vm.call(prelude<"next_zipped">(),
                   {recording.tuple({parts.begin() + 1, parts.end() - (is_strict ? 1 : 0)}),
                    recording.boolean(is_strict), end});
  }
  if (adapter->type == &PyMap_Type)
    return vm.call(prelude<"next_mapped">(),
                   {parts[1], recording.tuple({parts.begin() + 2, parts.end()}), end});
  return adapter->type == &PyFilter_Type &&
         vm.call(prelude<"next_filtered">(), {parts[1], parts[2], end});
}

void add_adapter_substitutes(SubstituteTable& table) {
  table.add("builtins:", "enumerate", in_prelude<"new_enumerate">);
  table.add("builtins:", "zip", in_prelude<"new_zip">);
  table.add("builtins:", "map", in_prelude<"new_map">);
  table.add("builtins:", "filter", in_prelude<"new_filter">);
  table.add("itertools:", "chain", in_prelude<"chain">);
  table.add("itertools:", "chain.from_iterable", in_prelude<"chain_from_iterable">);
  table.add("itertools:", "islice", in_prelude<"islice">);
  table.add("itertools:", "product", in_prelude<"product">);
  table.add("itertools:", "repeat", in_prelude<"repeat">);
  table.add("itertools:", "accumulate", in_prelude<"accumulate">);
  table.add("itertools:", "pairwise", in_prelude<"pairwise">);
  table.add("itertools:", "zip_longest", in_prelude<"zip_longest">);
  table.add("itertools:", "count", in_prelude<"count">);
  table.add("itertools:", "cycle", in_prelude<"cycle">);
  table.add("itertools:", "starmap", in_prelude<"starmap">);
  table.add("itertools:", "combinations", in_prelude<"combinations">);
  table.add("itertools:", "permutations", in_prelude<"permutations">);
  table.add(prelude<"nth_selection">(), try_fold);
  table.add(prelude<"adapter">(), make_adapter);
  table.add(prelude<"iterator_with_state">(), make_with_state);
  table.add(prelude<"going_on">(), going_on);
  table.add(prelude<"is_virtual">(), is_virtual);
  table.add(prelude<"set_index">(), set_index);
}

}  // namespace firesteel
