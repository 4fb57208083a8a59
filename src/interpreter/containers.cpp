#include "interpreter/containers.h"

#include "bytecode/internals.h"
#include "interpreter/folding.h"
#include "interpreter/open_iterators.h"

namespace firesteel {
namespace {

bool is_frozen(const Val& container) {
  return container->is_virtual() || container->category == Category::Tuple ||
         container->type == &PyFrozenSet_Type;
}

bool is_ordered_dict(const Val& dict) { return PyType_IsSubtype(dict->type, &PyODict_Type) != 0; }

// Makes the real container fit to be read as a whole.
void prepare_whole_read(Recording& recording, const Val& container) {
  if (is_frozen(container)) return;
  if (container->is_dirty() && !container->is_complete()) throw NeedsCut();
  recording.note_read(container, kWholeContainer);
}

void note_change(Recording& recording, const Val& container) {
  container->as<ContainerValue>().dirty = true;
  recording.note_write(container, kWholeContainer);
}

Table& table_of(const Val& container) {
  std::unique_ptr<Table>& table = container->as<AggregateValue>().table;
  if (!table) table = std::make_unique<Table>(Table{checked(PyDict_New())});
  return *table;
}

std::optional<size_t> place_of(const Val& container, const Key& key) {
  PyObject* place = PyDict_GetItem(table_of(container).index.get(), key.token.get());
  return place == nullptr ? std::nullopt : std::optional(PyLong_AsSize_t(place));
}

size_t add_place(const Val& container, const Key& key, const Val& value) {
  Table& table = table_of(container);
  table.entries.push_back({key.value, value});
  checked(PyDict_SetItem(table.index.get(), key.token.get(),
                         checked(PyLong_FromSize_t(table.entries.size() - 1)).get()));
  return table.entries.size() - 1;
}

void store(const Val& container, const Key& key, const Val& value) {
  Table& table = table_of(container);
  const std::optional<size_t> known = place_of(container, key);
  const size_t place = known ? *known : add_place(container, key, {});
  Table::Entry& entry = table.entries[place];
  if (!entry.value && value) {
    entry.key = key.value;
    table.order.push_back(place);
  } else if (entry.value && !value) {
    std::erase(table.order, place);
  }
  entry.value = value;
}

Py_ssize_t real_size(PyObject* container) {
  if (PyDict_Check(container)) return PyDict_GET_SIZE(container);
  return builtin_base(Py_TYPE(container))->tp_as_sequence->sq_length(container);
}

PyObject* method_of_base(const Val& container, PyObject* name) {
  return find_in_type(builtin_base(container->type), name);
}

// The elements of a set or deque, or the keys of an OrderedDict, whose order only iteration shows.
Vals load_by_iteration(Recording& recording, const Val& container) {
  Val all;
  if (container->fixed && container->type == &PyFrozenSet_Type) {
    all = recording.constant(checked(PySequence_Tuple(container->object.get())));
  } else {
    const Val iterator =
        recording.make(ObjectKind::Made, &PyBaseObject_Type,
                       {recording.constant(method_of_base(container, "__iter__"_id)), container});
    all = recording.compute(as_object(&PyTuple_Type), {iterator}, container->route);
  }
  complete(recording, all);
  return all->items();
}

bool complete_table(Recording& recording, const Val& container) {
  Vals keys;
  if (container->category == Category::Dict && PyDict_GET_SIZE(container->object.get()) == 0) {
    recording.guard(Check::Kind::SizeIs, container, 0);
  } else {
    const bool is_in_table_order =
        container->category == Category::Dict && !is_ordered_dict(container);
    keys = is_in_table_order ? recording.load_keys(container)
                             : load_by_iteration(recording, container);
  }
  std::vector<size_t> order;
  for (const Val& value : keys) {
    const std::optional<Key> key = key_of(recording, value);
    if (!key) return false;
    if (container->category == Category::Dict) find_entry(recording, container, *key);
    const std::optional<size_t> known = place_of(container, *key);
    order.push_back(known ? *known : add_place(container, *key, value));
    table_of(container).entries[order.back()].key = value;
  }
  table_of(container).order = std::move(order);
  return true;
}

Val load_entry(Recording& recording, const Val& container, const Key& key) {
  if (key.fresh) return {};
  if (container->category == Category::Set) {
    const Val found =
        recording.compute(method_of_base(container, "__contains__"_id), {container, key.value});
    return found && found->is(Py_True) ? key.value : Val();
  }
  if (key.constant) return recording.load_entry(container, key.token.get());
  const Val found =
      recording.compute("builtins:dict.get"_object, {container, key.value, recording.missing()});
  return found == recording.missing() ? Val() : found;
}

void apply_history(Recording& recording, const Val& set, const Val& method, const Val& argument) {
  if (method->is("builtins:set.update"_object)) {
    const Ref all = checked(PySequence_Tuple(argument->object.get()));
    for (PyObject* element : tuple_items(all.get())) {
      const Key key = key_of(recording, recording.constant(element)).value();
      store(set, key, key.value);
    }
  } else {
    store(set, key_of(recording, argument).value(),
          method->is("builtins:set.add"_object) ? argument : Val());
  }
}

}  // namespace

bool complete(Recording& recording, const Val& container) {
  prepare_whole_read(recording, container);
  if (container->is_complete()) return true;
  if (container->category == Category::Deque) {
    container->items() = load_by_iteration(recording, container);
  } else if (container->is_sequence()) {
    Vals items;
    while (Val item = item_at(recording, container, std::ssize(items)))
      items.push_back(std::move(item));
    container->items() = std::move(items);
  } else if (!complete_table(recording, container)) {
    return false;
  }
  container->as<AggregateValue>().complete = true;
  return true;
}

Val length_of(Recording& recording, const Val& container) {
  prepare_whole_read(recording, container);
  if (container->is_complete()) {
    const bool has_table =
        container->category == Category::Dict || container->category == Category::Set;
    return recording.integer(has_table ? std::ssize(table_of(container).order)
                                       : std::ssize(container->items()));
  }
  Val length = recording.integer(real_size(container->object.get()));
  if (container->fixed && is_frozen(container)) return length;
  const uint64_t route = combine_hashes(container->route, kWholeContainer);
  if (container->category == Category::Deque || recording.varies(route, length->object.get())) {
    return recording.compute(method_of_base(container, "__len__"_id), {container});
  }
  recording.guard(Check::Kind::SizeIs, container, real_size(container->object.get()));
  return length;
}

int64_t fixed_length_of(Recording& recording, const Val& container) {
  return PyLong_AsLongLong(recording.fix(length_of(recording, container)));
}

bool is_empty(Recording& recording, const Val& container) {
  prepare_whole_read(recording, container);
  if (container->is_complete() || container->fixed)
    return fixed_length_of(recording, container) == 0;
  if (container->category == Category::Deque)
    return fold(recording, "operator:not_"_object, {length_of(recording, container)})->is(Py_True);
  const bool empty = real_size(container->object.get()) == 0;
  recording.guard(empty ? Check::Kind::SizeIs : Check::Kind::NotEmpty, container);
  return empty;
}

Val item_at(Recording& recording, const Val& sequence, int64_t index) {
  if (sequence->category == Category::Deque) complete(recording, sequence);
  prepare_whole_read(recording, sequence);
  if (PyObject* list = sequence->object.get();
      sequence->category == Category::List && list != nullptr && !sequence->is_dirty() &&
      index >= 0 && index < std::min(std::ssize(sequence->items()), Py_SIZE(list)) &&
      sequence->items()[index])
    recording.expect_unchanged(sequence->items()[index], PyList_GET_ITEM(list, index));
  if (sequence->is_complete()) {
    const int64_t size = std::ssize(sequence->items());
    return index < size && index >= -size ? sequence->items()[index < 0 ? index + size : index]
                                          : Val();
  }
  // Loaded items are kept by index, so that one item is one value.
  Vals& loaded = sequence->items();
  if (index < 0 || index >= Py_SIZE(sequence->object.get()))
    return recording.load_item(sequence, index);
  if (index >= std::ssize(loaded)) loaded.resize(index + 1);
  if (!loaded[index]) loaded[index] = recording.load_item(sequence, index);
  return loaded[index];
}

void append_item(Recording& recording, const Val& list, const Val& item) {
  // A full deque drops an item at its other end.
  if (list->category == Category::Deque) {
    prepare_to_reshape(recording, list);
    if (!list->is_dirty()) recording.let_go(list);
    list->as<AggregateValue>().complete = false;
  }
  if (list->is_complete()) list->items().push_back(item);
  ++recording.writes;
  if (list->is_virtual()) return;
  if (list->is_complete()) recording.note_read(list, kWholeContainer);
  note_change(recording, list);
  recording.add_effect(Effect::Kind::Call,
                       {recording.constant(method_of_base(list, "append"_id)), list, item});
}

void set_item_at(Recording& recording, const Val& list, int64_t index, const Val& item) {
  const Val old =
      std::exchange(list->items()[index < 0 ? index + std::ssize(list->items()) : index], item);
  if (list->is_virtual()) return;
  if (old != item) recording.let_go(old);
  note_change(recording, list);
  recording.add_effect(Effect::Kind::Call, {recording.constant("builtins:list.__setitem__"_object),
                                            list, recording.integer(index), item});
}

void set_items(Recording& recording, const Val& list, Vals items) {
  if (!list->is_virtual()) {
    std::unordered_set<const Value*> kept;
    for (const Val& item : items) kept.insert(item.get());
    for (const Val& old : list->items()) {
      if (!kept.contains(old.get())) recording.let_go(old);
    }
    note_change(recording, list);
    const Val all = recording.constant(checked(PySlice_New(nullptr, nullptr, nullptr)));
    recording.add_effect(Effect::Kind::Call,
                         {recording.constant("builtins:list.__setitem__"_object), list, all,
                          recording.tuple(items)});
  }
  list->items() = std::move(items);
}

Val new_dict(Recording& recording, PyTypeObject* type) {
  return recording.make(ObjectKind::Dict, type);
}

Val find_entry(Recording& recording, const Val& container, const Key& key) {
  if (container->fixed && container->type == &PyFrozenSet_Type) complete(recording, container);
  if (!is_frozen(container)) recording.note_read(container, PyObject_Hash(key.token.get()));
  if (const std::optional<size_t> place = place_of(container, key)) {
    const Val& known = table_of(container).entries[*place].value;
    if (container->category == Category::Dict && container->object && !container->is_dirty() &&
        key.constant)
      recording.expect_unchanged(known, PyDict_GetItem(container->object.get(), key.token.get()));
    return known;
  }
  if (container->is_complete()) return {};
  Val value = load_entry(recording, container, key);
  add_place(container, key, value);
  return value;
}

void set_entry(Recording& recording, const Val& dict, const Key& key, const Val& value) {
  const std::optional<size_t> place = place_of(dict, key);
  const Val old = place ? table_of(dict).entries[*place].value : Val();
  if (!old || !value) prepare_to_reshape(recording, dict);
  ++recording.writes;
  store(dict, key, value);
  if (dict->is_virtual()) return;
  if (!place && !dict->is_complete() && key.constant) {
    recording.let_go_of_entry(dict, key.token.get());
  } else if (old != value) {
    recording.let_go(old);
  }
  note_change(recording, dict);
  recording.note_write(dict, PyObject_Hash(key.token.get()));
  if (!is_ordered_dict(dict)) {
    recording.add_effect(Effect::Kind::SetItem, {dict, key.value, value});
  } else if (value) {
    recording.add_effect(
        Effect::Kind::Call,
        {recording.constant("collections:OrderedDict.__setitem__"_object), dict, key.value, value});
  } else {
    recording.add_effect(
        Effect::Kind::Call,
        {recording.constant("collections:OrderedDict.__delitem__"_object), dict, key.value});
  }
}

std::vector<Table::Entry> entries_of(const Val& container) {
  std::vector<Table::Entry> entries;
  const Table& table = table_of(container);
  entries.reserve(table.order.size());
  for (const size_t place : table.order) entries.push_back(table.entries[place]);
  return entries;
}

Val new_set(Recording& recording, PyTypeObject* type, PyObject* maker, PyObject* arguments,
            PyObject* elements) {
  Val set = recording.make(ObjectKind::Set, type,
                           {recording.constant(maker), recording.constant(arguments)});
  const Ref all = checked(PySequence_Tuple(elements));
  for (PyObject* element : tuple_items(all.get())) {
    const std::optional<Key> key = key_of(recording, recording.constant(element));
    if (!key) return {};
    store(set, *key, key->value);
  }
  return set;
}

Val new_set(Recording& recording) {
  const Ref nothing = checked(PyTuple_New(0));
  return new_set(recording, &PySet_Type, as_object(&PySet_Type), nothing.get(), nothing.get());
}

void set_membership(Recording& recording, const Val& set, const Key& key, bool member) {
  const Val method =
      recording.constant(member ? "builtins:set.add"_object : "builtins:set.discard"_object);
  prepare_to_reshape(recording, set);
  store(set, key, member ? key.value : Val());
  if (set->is_virtual()) {
    set->items().insert(set->items().end(), {method, key.value});
    return;
  }
  if (!member) recording.let_go(key.value);
  // Only the real set knows its new order.
  set->as<AggregateValue>().complete = false;
  note_change(recording, set);
  recording.note_write(set, PyObject_Hash(key.token.get()));
  recording.add_effect(Effect::Kind::Call, {method, set, key.value});
}

void add_all(Recording& recording, const Val& set, PyObject* elements) {
  const Val method = recording.constant("builtins:set.update"_object),
            argument = recording.constant(elements);
  prepare_to_reshape(recording, set);
  apply_history(recording, set, method, argument);
  set->items().insert(set->items().end(), {method, argument});
}

Vals elements_of(Recording& recording, const Val& container) {
  if (container->category != Category::Dict && container->category != Category::Set)
    return container->items();
  Vals keys;
  for (const Table::Entry& entry : entries_of(container)) keys.push_back(entry.key);
  // Where addresses decide a set's order, any order is one that eager could give.
  if (!container->is_virtual(ObjectKind::Set) ||
      !foldability_of(recording, {&container, 1}).foldable)
    return keys;
  const Ref in_order = checked(PySequence_Tuple(Peek(recording).object(container).get()));
  keys.clear();
  for (PyObject* element : tuple_items(in_order.get())) keys.push_back(recording.constant(element));
  return keys;
}

void rebuild_table(Recording& recording, const Val& container) {
  if (container->is_virtual(ObjectKind::Dict)) {
    const Vals items = std::exchange(container->items(), {});
    for (size_t i = 0; i < items.size(); i += 2)
      store(container, key_of(recording, items[i]).value(), items[i + 1]);
  } else if (container->is_virtual(ObjectKind::Set)) {
    const Vals& history = container->items();
    const Ref first =
        checked(PyObject_Call(history[0]->object.get(), history[1]->object.get(), nullptr));
    apply_history(recording, container, recording.constant("builtins:set.update"_object),
                  recording.constant(first));
    for (size_t i = 2; i < history.size(); i += 2)
      apply_history(recording, container, history[i], history[i + 1]);
  }
}

}  // namespace firesteel
