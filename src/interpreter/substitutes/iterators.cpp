// iter and next, the iterators of built-in containers, and the built-ins that consume an iterable.
#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/open_iterators.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "python/building.h"

namespace firesteel {
namespace {

PyTypeObject* iterator_class(const Val& source) {
  if (source->category == Category::List) return &PyListIter_Type;
  if (source->category == Category::Tuple) return &PyTupleIter_Type;
  if (source->category == Category::Set) return &PySetIter_Type;
  if (source->category == Category::Scalar)
    return Py_TYPE(checked(PyObject_GetIter(source->object.get())).get());
  if (source->category == Category::Deque) return as_type("_collections:_deque_iterator"_object);
  const Val dict = viewed_dict(source);
  if (PyType_IsSubtype((dict ? dict : source)->type, &PyODict_Type) != 0) return &PyODictIter_Type;
  if (source->type == &PyDictValues_Type) return &PyDictIterValue_Type;
  return source->type == &PyDictItems_Type ? &PyDictIterItem_Type : &PyDictIterKey_Type;
}

bool count_through(Interpreter& vm, const Val& range) {
  Vals parts;
  for (PyObject* name : {"start"_id, "stop"_id, "step"_id})
    parts.push_back(
        fold(vm.recording, "builtins:getattr"_object, {range, vm.recording.constant(name)}));
  vm.recording.fix(parts[2]);
  const Val count = vm.recording.make(ObjectKind::Count, &PyRangeIter_Type, std::move(parts));
  const Ref length = Ref::steal(PyObject_CallOneArg("builtins:len"_object, range->object.get()));
  PyErr_Clear();
  if (length && vm.has_other_length(length.get()) && range->is_varying())
    count->as<VirtualValue>().position = 1;
  return vm.give(count);
}

// The `__iter__` of a built-in container or view.
bool iterate_container(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  if (!call.takes(1)) return false;
  Val source = call[0];
  if (source->type == &PyRange_Type) return count_through(vm, source);
  if (source->category == Category::Scalar) recording.fix(source);
  const Val dict = viewed_dict(source);
  const bool bypasses_order = PyType_IsSubtype(source->type, &PyODict_Type) != 0 &&
                              call.callee->is("builtins:dict.__iter__"_object);
  const auto* pieces = source->if_is<ContainerValue>();
  if ((!dict && source->category == Category::Opaque) || bypasses_order ||
      (pieces != nullptr && pieces->changes_length) || vm.is_changing_batch(source))
    return vm.call_directly(call);
  const Val container = dict ? dict : source;
  const bool is_indexed = source->is_sequence() || source->category == Category::Scalar;
  if (!vm.leaves_loop_to_cpython(container) && !is_indexed && !complete(recording, container))
    return vm.call_directly(call);
  const Val iterator = recording.make(ObjectKind::Iterator, iterator_class(source), {source});
  watch_iterator(recording, iterator);
  return vm.give(iterator);
}

bool iterate(Interpreter& vm, const Call& call) {
  if (!call.takes(1)) return false;
  const Val method = vm.recording.lookup(call[0]->type, "__iter__"_id);
  if (wrapped_slot(method) == reinterpret_cast<void*>(PyObject_SelfIter)) return vm.give(call[0]);
  if (wrapped_slot(method) != nullptr) return vm.call(method, call.arguments);
  if (method && !method->is(Py_None)) return in_prelude<"iterate_by_method">(vm, call);
  const bool by_index = !method && vm.recording.lookup(call[0]->type, "__getitem__"_id) &&
                        call[0]->category != Category::Scalar;
  return by_index ? in_prelude<"iterate_by_index">(vm, call) : vm.call_directly(call);
}

// Null at the end.
Val next_entry(Recording& recording, VirtualValue& iterator, const Val& container) {
  if (iterator.position >= fixed_length_of(recording, container)) return {};
  const Val& source = iterator.items[0];
  if (container->category != Category::Dict) {
    // The order is worked out once.
    if (!iterator.table) {
      iterator.table = std::make_unique<Table>();
      for (const Val& element : elements_of(recording, container))
        iterator.table->entries.push_back({element});
    }
    return iterator.table->entries[iterator.position].key;
  }
  const Table& table = *container->as<AggregateValue>().table;
  const Table::Entry& entry = table.entries[table.order[iterator.position]];
  if (PyType_IsSubtype(source->type, &PyDictItems_Type) != 0)
    return recording.tuple({entry.key, entry.value});
  return PyType_IsSubtype(source->type, &PyDictValues_Type) != 0 ? entry.value : entry.key;
}

// What a real iterator has left are the last of its container's entries. So they can be loaded from
// the container, and the iterator advanced among the effects.
bool advance_shadow(Interpreter& vm, const Val& value, const Val& otherwise) {
  Recording& recording = vm.recording;
  auto& shadow = value->as<VirtualValue>();
  const Val real = shadow.items[1], container = iterated_table(value);
  const auto for_real = [&] {
    return vm.call_directly({recording.constant("builtins:next"_object), {real, otherwise}});
  };
  if (!container || container->as<AggregateValue>().reshaped || !complete(recording, container))
    return for_real();
  // The real iterator says once in each segment where it stands.
  if (!std::exchange(shadow.has_guarded_position, true)) {
    const Val left = recording.compute(count_remaining_function(), {real});
    shadow.has_guarded_position = static_cast<bool>(left);
    if (!left) return for_real();
    shadow.position =
        fixed_length_of(recording, container) - PyLong_AsLongLong(recording.fix(left));
  }
  const Val item = next_entry(recording, shadow, container);
  recording.add_effect(Effect::Kind::Call,
                       {recording.constant("builtins:next"_object), real, recording.none()});
  ++shadow.position;
  return vm.give(item ? item : otherwise);
}

// One whose iterator has the same class.
Val empty_like(Recording& recording, const Val& source) {
  if (const Val dict = viewed_dict(source))
    return recording.make(ObjectKind::Made, source->type,
                          {source->items()[0], empty_like(recording, dict)});
  PyTypeObject* type = builtin_base(source->type);
  if (source->category == Category::Dict) return new_dict(recording, type);
  if (source->category == Category::Deque)
    return recording.make(ObjectKind::Made, type, {recording.constant(type)});
  if (source->category == Category::Set) return new_set(recording);
  if (source->category == Category::Scalar) return recording.constant(construct(as_object(type)));
  return source->category == Category::List ? recording.list({}) : recording.tuple({});
}

bool advance_iterator(Interpreter& vm, const Val& value, const Val& otherwise) {
  Recording& recording = vm.recording;
  auto& iterator = value->as<VirtualValue>();
  const Val source = iterator.items[0];
  const bool backwards = iterator.kind == ObjectKind::Reversed;
  // Only `empty_like` makes such a deque.
  if (source->category == Category::Deque && source->is_virtual()) return vm.give(otherwise);
  Val item;
  if (source->is_sequence()) {
    if (iterator.position >= 0) item = item_at(recording, source, iterator.position);
  } else if (source->category == Category::Scalar) {
    recording.fix(source);
    item =
        fold(recording, "operator:getitem"_object, {source, recording.integer(iterator.position)});
  } else {
    const Val container = iterated_table(value);
    if (!container || !complete(recording, container)) return false;
    item = next_entry(recording, iterator, container);
  }
  if (item) {
    iterator.position += backwards ? -1 : 1;
    return vm.give(std::move(item));
  }
  // An iterator that has ended lets go of its source, and stays ended.
  iterator.items = {empty_like(recording, source)};
  iterator.table.reset();
  iterator.position = backwards ? -1 : 0;
  return vm.give(otherwise);
}

bool advance_count(Interpreter& vm, const Val& count, const Val& otherwise) {
  if (count->as<VirtualValue>().position == 1) vm.make_loop_a_cycle();
  const Val current = count->items()[0];
  const bool upwards =
      PyObject_RichCompareBool(vm.recording.fix(count->items()[2]), Py_False, Py_GT) == 1;
  const bool goes_on = fold(vm.recording, upwards ? "operator:lt"_object : "operator:gt"_object,
                            {current, count->items()[1]})
                           ->is(Py_True);
  if (Segment& segment = vm.recording.segment(); count->items()[1]->is_varying())
    segment.notes.range_tests.push_back(segment.checks.sequence.back().subject);
  if (!goes_on) return vm.give(otherwise);
  count->items()[0] = fold(vm.recording, "operator:add"_object, {current, count->items()[2]});
  return vm.give(current);
}

bool only_reads_a_container(PyTypeObject* type) {
  return type == &PyListIter_Type || type == &PyTupleIter_Type || type == &PyRangeIter_Type ||
         type == &PySetIter_Type || type == &PyDictIterKey_Type || type == &PyDictIterValue_Type ||
         type == &PyDictIterItem_Type || type == &PyODictIter_Type || type == &PyListRevIter_Type ||
         as_object(type) == "_collections:_deque_iterator"_object ||
         as_object(type) == "itertools:count"_object ||
         as_object(type) == "itertools:repeat"_object;
}

bool next(Interpreter& vm, const Call& call) {
  if (!call.takes(1, 2)) return vm.call_directly(call);
  const Val& iterator = call[0];
  const Val otherwise = call.optional(1);
  if (vm.state_of_generator(iterator)) return vm.resume(iterator, vm.recording.none(), otherwise);
  const Val method = vm.recording.lookup(iterator->type, "__next__"_id);
  if (!method) return vm.call_directly(call);
  if (wrapped_slot(method) == nullptr)
    return otherwise ? in_prelude<"next_or_default">(vm, call)
                     : call_special(vm, method, {iterator});
  if (iterator->is_virtual(ObjectKind::Made)) return advance_adapter(vm, iterator, otherwise);
  if (iterator->is_virtual()) {
    if (!otherwise) return in_prelude<"next_or_stop">(vm, call);
    if (iterator->is_virtual(ObjectKind::Count)) return advance_count(vm, iterator, otherwise);
    if (iterator->is_virtual(ObjectKind::Shadow)) return advance_shadow(vm, iterator, otherwise);
    if (advance_iterator(vm, iterator, otherwise)) return true;
  }
  if (iterator->type == &PyTupleIter_Type || iterator->type == &PyListIter_Type)
    vm.make_loop_a_cycle();
  return only_reads_a_container(iterator->type) && vm.call_directly(call);
}

bool reverse(Interpreter& vm, const Call& call) {
  if (!call.takes(1)) return false;
  const Val& source = call[0];
  if (source->type == &PyList_Type || source->type == &PyTuple_Type ||
      as_object(source->type) == "torch:Size"_object) {
    if (vm.leaves_loop_to_cpython(source))
      return vm.give(
          vm.recording.make(ObjectKind::Made, &PyListRevIter_Type, {call.callee, source}));
    const int64_t length = fixed_length_of(vm.recording, source);
    const Val iterator = vm.recording.make(
        ObjectKind::Reversed,
        source->category == Category::List ? &PyListRevIter_Type : &PyReversed_Type, {source});
    iterator->as<VirtualValue>().position = length - 1;
    return vm.give(iterator);
  }
  const Val method = vm.recording.lookup(source->type, "__reversed__"_id);
  if (source->type == &PyRange_Type) return in_prelude<"reverse_range">(vm, call);
  if (method && method->type == &PyFunction_Type) return vm.call(method, call.arguments);
  const bool by_index = !method && source->category != Category::Dict &&
                        vm.recording.lookup(source->type, "__getitem__"_id) &&
                        vm.recording.lookup(source->type, "__len__"_id);
  return by_index ? in_prelude<"reverse_by_index">(vm, call) : vm.call_directly(call);
}

// With a key, even one that is foldable data, the prelude makes the calls.
bool sort(Interpreter& vm, const Call& call) {
  return (call.takes(1) && try_fold(vm, call)) || in_prelude<"sorted_list">(vm, call);
}

bool can_iterate(Interpreter& vm, const Call& call) {
  return vm.give(vm.recording.boolean(vm.recording.lookup(call[0]->type, "__iter__"_id) ||
                                      vm.recording.lookup(call[0]->type, "__getitem__"_id)));
}

bool is_foldable(Interpreter& vm, const Call& call) {
  return vm.give(vm.recording.boolean(foldability_of(vm.recording, call.arguments).foldable));
}

bool compares_in_c(const Val& key) {
  return key->category == Category::Tensor || key->category == Category::Scalar ||
         (key->type == &PyTuple_Type && key->is_complete() &&
          std::ranges::all_of(key->items(), compares_in_c));
}

// sort_by_keys(items, keys). Each comparison of tensors would be a branch, and each order a path.
bool sort_by_keys(Interpreter& vm, const Call& call) {
  constexpr size_t kMostToInterpret = 48;
  const Vals& keys = call[1]->items();
  if (foldability_of(vm.recording, {&call[1], 1}).foldable) return false;
  const Call real = {vm.recording.constant(prelude<"sort_natively">()), call.arguments};
  if (!call[1]->is_complete() || std::ranges::all_of(keys, compares_in_c))
    return vm.call_directly(real);
  return keys.size() > kMostToInterpret && !vm.needs_whole_graph() && vm.call_residual(real);
}

}  // namespace

void add_iterator_substitutes(SubstituteTable& table) {
  table.add("builtins:", "iter", iterate);
  table.add("builtins:", "next", next);
  table.add("builtins:", "reversed", reverse);
  table.add("builtins:",
            "tuple.__iter__ list.__iter__ dict.__iter__ set.__iter__ frozenset.__iter__ "
            "range.__iter__ str.__iter__ bytes.__iter__",
            iterate_container);
  table.add("collections:", "OrderedDict.__iter__ deque.__iter__", iterate_container);
  for (PyTypeObject* view : {&PyDictKeys_Type, &PyDictValues_Type, &PyDictItems_Type,
                             &PyODictKeys_Type, &PyODictValues_Type, &PyODictItems_Type}) {
    table.add(find_in_type(view, "__iter__"_id), iterate_container);
  }
  table.add("builtins:", "sum", folded_or_in_prelude<"sum_of">);
  table.add("builtins:", "any", in_prelude<"any_of">);
  table.add("builtins:", "all", in_prelude<"all_of">);
  table.add("builtins:", "min", folded_or_in_prelude<"least">);
  table.add("builtins:", "max", folded_or_in_prelude<"greatest">);
  table.add("builtins:", "sorted", sort);
  table.add("functools:", "reduce", in_prelude<"reduce">);
  table.add(prelude<"sort_by_keys">(), sort_by_keys);
  table.add(prelude<"next_comparison">(), try_fold);
  table.add(prelude<"can_iterate">(), can_iterate);
  table.add(prelude<"is_foldable">(), is_foldable);
  table.add(prelude<"sort_order">(), try_fold);
}

}  // namespace firesteel
