// Tuples, lists, deques and slices.
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"

namespace firesteel {
namespace {

// Whether iterating over it simply gives its items.
bool iterates_over_items(Recording& recording, const Val& value) {
  return value->is_sequence() &&
         wrapped_slot(recording.lookup(value->type, "__iter__"_id)) != nullptr;
}

// A method that only moves items is run on their numbers, which gives CPython's own result and
// errors.
class Rearrangement {
 public:
  explicit Rearrangement(Recording& recording) : recording_(recording) {}

  Ref number_for(const Val& value) {
    values_.push_back(value);
    return checked(PyLong_FromSize_t(values_.size() - 1));
  }

  Ref numbers_for(const Val& sequence) {
    complete(recording_, sequence);
    std::vector<Ref> items;
    for (const Val& item : sequence->items()) items.push_back(number_for(item));
    Ref tuple = make_tuple(&PyTuple_Type, std::move(items));
    return sequence->category == Category::Tuple ? tuple : checked(PySequence_List(tuple.get()));
  }

  // Null unless it is a number, or a slice of numbers.
  Ref position(const Val& index) {
    const Vals parts = index->type == &PySlice_Type ? slice_parts(recording_, index) : Vals{index};
    if (!foldability_of(recording_, parts).foldable) return {};
    for (const Val& part : parts) {
      if (part->category == Category::Scalar) recording_.fix(part);
    }
    return Peek(recording_).object(index);
  }

  [[nodiscard]] Vals items(PyObject* sequence) const {
    Vals result;
    for (Py_ssize_t i = 0; i < Py_SIZE(sequence); ++i)
      result.push_back(values_[PyLong_AsSize_t(PySequence_Fast_GET_ITEM(sequence, i))]);
    return result;
  }

  [[nodiscard]] Val value(PyObject* result) const {
    if (PyLong_Check(result)) return values_[PyLong_AsSize_t(result)];
    if (result == Py_None) return recording_.none();
    return PyTuple_Check(result) ? recording_.tuple(items(result)) : recording_.list(items(result));
  }

 private:
  Recording& recording_;
  Vals values_;
};

// `roles` has a letter for each argument after the first: a position, an item or a sequence.
bool rearrange(Interpreter& vm, const Call& call, std::string_view roles, bool mutates) {
  if (!call.takes(1, roles.size() + 1)) return vm.call_directly(call);
  // Whatever an external list holds, a real call serves all its lengths.
  if (mutates && !call[0]->is_complete()) return vm.call_directly(call);
  Rearrangement moves(vm.recording);
  std::vector<Ref> arguments = {moves.numbers_for(call[0])};
  for (size_t i = 1; i < call.arguments.size(); ++i) {
    const char role = roles[i - 1];
    if (role == 's' && !call[i]->is_sequence()) return vm.call_directly(call);
    if (!arguments.emplace_back(role == 'p'   ? moves.position(call[i])
                                : role == 'i' ? moves.number_for(call[i])
                                              : moves.numbers_for(call[i]))) {
      if (call[i]->category == Category::Tensor || call[i]->type == &PySlice_Type ||
          !vm.recording.lookup(call[i]->type, "__index__"_id))
        return vm.call_directly(call);
      return i == 1 && vm.call(prelude<"call_with_index">(),
                               {call.callee, vm.recording.tuple(call.arguments)});
    }
  }
  const Ref result = Ref::steal(PyObject_Vectorcall(
      call.callee->object.get(), as_arguments(arguments.data()), arguments.size(), nullptr));
  PyErr_Clear();
  if (!result) return vm.call_directly(call);
  if (mutates) set_items(vm.recording, call[0], moves.items(arguments[0].get()));
  const bool is_itself =
      result.get() == arguments[0].get() && (mutates || call[0]->type == &PyTuple_Type);
  return vm.give(is_itself ? call[0] : moves.value(result.get()));
}

template <Literal Roles>
bool reads(Interpreter& vm, const Call& call) {
  return rearrange(vm, call, Roles.text, false);
}

template <Literal Roles>
bool mutates(Interpreter& vm, const Call& call) {
  return rearrange(vm, call, Roles.text, true);
}

bool get_item(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  const Val &sequence = call[0], &index = call[1];
  // A deque is otherwise loaded whole for one item.
  if ((index->type == &PySlice_Type || sequence->category == Category::Deque) &&
      is_bulk(vm.recording, sequence)) {
    if (sequence->is_dirty()) throw NeedsCut();
    vm.recording.note_read(sequence, kWholeContainer);
    const Val part =
        foldability_of(vm.recording, {&index, 1}).foldable ? vm.recording.compute(call) : Val();
    return part ? vm.give(part) : vm.call_on_bulk(call);
  }
  if (index->is_varying() && !sequence->is_virtual() && !sequence->is_dirty() &&
      !sequence->is_complete()) {
    vm.recording.note_read(sequence, kWholeContainer);
    if (Val item = vm.recording.compute(call)) return vm.give(std::move(item));
  }
  if (index->is_varying() && sequence->category == Category::Tuple && try_fold(vm, call))
    return true;
  if (const std::optional<int64_t> position = fixed_integer(vm.recording, index)) {
    Val item = item_at(vm.recording, sequence, *position);
    return item ? vm.give(std::move(item)) : vm.call_directly(call);
  }
  if (sequence->category == Category::Deque) return false;
  if (as_object(sequence->type) != "torch:Size"_object) return reads<"p">(vm, call);
  Rearrangement moves(vm.recording);
  const Ref slice = index->type == &PySlice_Type ? moves.position(index) : Ref();
  const Ref part =
      slice ? Ref::steal(PyObject_GetItem(moves.numbers_for(sequence).get(), slice.get())) : Ref();
  PyErr_Clear();
  return part ? vm.give(
                    vm.recording.make(ObjectKind::Tuple, sequence->type, moves.items(part.get())))
              : try_fold(vm, call);
}

bool set_item(Interpreter& vm, const Call& call) {
  if (!call.takes(3)) return false;
  if (call[1]->type == &PySlice_Type)
    return call[2]->is_sequence() ? mutates<"ps">(vm, call) : in_prelude<"assign_slice">(vm, call);
  const std::optional<int64_t> index = call[1]->is_varying() && !call[0]->is_virtual()
                                           ? std::nullopt
                                           : fixed_integer(vm.recording, call[1]);
  // What follows reads the list for the write's sake, and is no read of the program's.
  vm.recording.place = 0;
  if (!index || !complete(vm.recording, call[0]) || !item_at(vm.recording, call[0], *index))
    return vm.call_directly(call);
  set_item_at(vm.recording, call[0], *index, call[2]);
  return vm.give(vm.recording.none());
}

bool append(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  vm.recording.place = 0;  // As above.
  append_item(vm.recording, call[0], call[1]);
  return vm.give(vm.recording.none());
}

bool extend(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  if (is_bulk(vm.recording, call[1])) return vm.call_on_bulk(call);
  if (!iterates_over_items(vm.recording, call[1])) return in_prelude<"extend_list">(vm, call);
  complete(vm.recording, call[1]);
  for (const Val& item : Vals(call[1]->items())) append_item(vm.recording, call[0], item);
  return vm.give(vm.recording.none());
}

bool pop(Interpreter& vm, const Call& call) {
  if (!call.takes(1) || !call[0]->is_virtual() || call[0]->items().empty())
    return mutates<"p">(vm, call);
  Val last = std::move(call[0]->items().back());
  call[0]->items().pop_back();
  return vm.give(std::move(last));
}

template <bool Tuple>
bool make_sequence(Interpreter& vm, const Call& call) {
  if (!call.takes(0, 1)) return vm.call_directly(call);
  Vals items;
  if (call.takes(1)) {
    if (Tuple && call[0]->type == &PyTuple_Type) return vm.give(call[0]);
    if (!iterates_over_items(vm.recording, call[0]))
      return Tuple ? in_prelude<"tuple_of">(vm, call) : in_prelude<"list_of">(vm, call);
    complete(vm.recording, call[0]);
    items = call[0]->items();
  }
  return vm.give(Tuple ? vm.recording.tuple(std::move(items))
                       : vm.recording.list(std::move(items)));
}

bool make_slice(Interpreter& vm, const Call& call) {
  if (!call.takes(1, 3)) return false;
  Vals parts = {call.callee, vm.recording.none(), vm.recording.none(), vm.recording.none()};
  std::ranges::copy(call.arguments, parts.begin() + (call.takes(1) ? 2 : 1));
  return vm.give(vm.recording.make(ObjectKind::Made, &PySlice_Type, std::move(parts)));
}

bool unpack(Interpreter& vm, const Call& call) {
  const Val& source = call[0];
  if (!iterates_over_items(vm.recording, source) || !complete(vm.recording, source) ||
      std::ssize(source->items()) != fixed_integer(vm.recording, call[1]))
    return false;
  return vm.give(vm.recording.tuple(source->items()));
}

bool star_arguments(Interpreter& vm, const Call& call) {
  return iterates_over_items(vm.recording, call[0]) &&
         make_sequence<true>(vm, {call.callee, {call[0]}});
}

bool extend_display(Interpreter& vm, const Call& call) {
  return iterates_over_items(vm.recording, call[1]) &&
         vm.call("builtins:list.extend"_object, call.arguments);
}

template <Literal Name>
bool compare_sequences(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  if (call[0]->category != call[1]->category)
    return vm.give(vm.recording.constant(Py_NotImplemented));
  return try_fold(vm, call) ||
         vm.call(prelude<"compare_sequences">(),
                 {call[0], call[1], vm.recording.constant(operator""_object < Name>())});
}

// The items of a tuple or a list, whatever its class overrides.
bool raw_items(Interpreter& vm, const Call& call) {
  return complete(vm.recording, call[0]) && vm.give(vm.recording.tuple(call[0]->items()));
}

}  // namespace

void add_sequence_substitutes(SubstituteTable& table) {
  table.add("builtins:", "tuple", make_sequence<true>);
  table.add("builtins:", "list", make_sequence<false>);
  table.add("builtins:", "slice", make_slice);
  table.add("",
            "builtins:tuple.__getitem__ builtins:list.__getitem__ torch:Size.__getitem__ "
            "collections:deque.__getitem__",
            get_item);
  table.add("", "builtins:list.append collections:deque.append", append);
  table.add("builtins:", "tuple.__add__ list.__add__", reads<"s">);
  table.add("builtins:", "tuple.__mul__ tuple.__rmul__ list.__mul__ list.__rmul__", reads<"p">);
  table.add("builtins:", "tuple.__contains__ list.__contains__",
            folded_or_in_prelude<"sequence_contains">);
  table.add("builtins:", "tuple.index list.index", folded_or_in_prelude<"sequence_index">);
  table.add("builtins:", "tuple.count list.count", folded_or_in_prelude<"sequence_count">);
  table.add("builtins:", "tuple.__eq__ list.__eq__", compare_sequences<"operator:eq">);
  table.add("builtins:", "tuple.__ne__ list.__ne__", compare_sequences<"operator:ne">);
  table.add("builtins:", "tuple.__lt__ list.__lt__", compare_sequences<"operator:lt">);
  table.add("builtins:", "tuple.__le__ list.__le__", compare_sequences<"operator:le">);
  table.add("builtins:", "tuple.__gt__ list.__gt__", compare_sequences<"operator:gt">);
  table.add("builtins:", "tuple.__ge__ list.__ge__", compare_sequences<"operator:ge">);
  table.add("builtins:list.", "__init__", in_prelude<"initialize_list">);
  table.add("builtins:list.", "__setitem__", set_item);
  table.add("builtins:list.", "__iadd__", in_prelude<"extend_in_place">);
  table.add("builtins:list.", "__delitem__ __imul__", mutates<"p">);
  table.add("builtins:list.", "clear reverse", mutates<"">);
  table.add("builtins:list.", "insert", mutates<"pi">);
  table.add("builtins:list.", "copy", reads<"">);
  table.add("builtins:list.", "extend", extend);
  table.add("builtins:list.", "pop", pop);
  table.add("builtins:list.", "remove", in_prelude<"remove_from_list">);
  table.add("builtins:list.", "sort", in_prelude<"sort_list">);
  table.add(prelude<"unpack">(), unpack);
  table.add(prelude<"star_arguments">(), star_arguments);
  table.add(prelude<"extend_display">(), extend_display);
  table.add(prelude<"raw_items">(), raw_items);
}

}  // namespace firesteel
