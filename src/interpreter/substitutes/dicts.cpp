// dict, its subclasses in C, its views and its read-only proxy.
#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/open_iterators.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"

namespace firesteel {
namespace {

// A key that changes would otherwise cost a recording for each of its values.
bool is_changing_key_of_external(const Call& call) {
  return call[1]->is_varying() && !call[0]->is_virtual();
}

// Empty if the key is not understood; null if it is absent.
std::optional<Val> find(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  if (is_changing_key_of_external(call) && !call[0]->is_complete()) {
    if (call[0]->is_dirty()) throw NeedsCut();
    recording.note_read(call[0], kWholeContainer);
    const Val found =
        recording.compute("builtins:dict.get"_object, {call[0], call[1], recording.missing()});
    if (found) return found == recording.missing() ? Val() : found;
  }
  const std::optional<Key> key = key_of(recording, call[1]);
  return key ? std::optional(find_entry(recording, call[0], *key)) : std::nullopt;
}

bool raise_key_error(Interpreter& vm, const Val& key) { return vm.raise(PyExc_KeyError, {key}); }

// Looking such a key up may run the program's `__hash__` and `__eq__`.
bool unknown_key(Interpreter& vm, const Call& call) {
  const bool hashed_in_c = vm.recording.lookup(call[1]->type, "__hash__"_id)->fixed &&
                           call[1]->category != Category::Tuple;
  return hashed_in_c ? vm.call_directly(call) : vm.call_for_real(call, "key_with_own_hash"_reason);
}

bool get_item(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  const std::optional<Val> found = find(vm, call);
  if (!found) return unknown_key(vm, call);
  if (*found) return vm.give(*found);
  const Val hook = vm.recording.lookup(call[0]->type, "__missing__"_id);
  return hook ? call_special(vm, hook, {call[0], {call[1]}}) : raise_key_error(vm, call[1]);
}

bool get(Interpreter& vm, const Call& call) {
  if (!call.takes(2, 3)) return false;
  const std::optional<Val> found = find(vm, call);
  if (!found) return unknown_key(vm, call);
  return vm.give(*found ? *found : call.takes(3) ? call[2] : vm.recording.none());
}

bool contains(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  const std::optional<Val> found = find(vm, call);
  return found ? vm.give(vm.recording.boolean(static_cast<bool>(*found))) : unknown_key(vm, call);
}

// Sets or, with no third argument, deletes.
template <size_t Count>
bool write_item(Interpreter& vm, const Call& call) {
  // dict's own method would bypass an OrderedDict's order.
  const bool bypasses = PyType_IsSubtype(call[0]->type, &PyODict_Type) != 0 &&
                        PyDescr_TYPE(call.callee->object.get()) == &PyDict_Type;
  if (!call.takes(Count) || bypasses || is_changing_key_of_external(call)) return false;
  const std::optional<Key> key = key_of(vm.recording, call[1]);
  if (!key) return unknown_key(vm, call);
  if (Count == 2 && !find_entry(vm.recording, call[0], *key)) return raise_key_error(vm, call[1]);
  set_entry(vm.recording, call[0], *key, call.optional(2));
  return vm.give(vm.recording.none());
}

bool view(Interpreter& vm, const Call& call) {
  if (!call.takes(1)) return false;
  const Ref empty =
      checked(PyObject_CallNoArgs(as_object(PyDescr_TYPE(call.callee->object.get()))));
  const Ref sample = checked(PyObject_CallOneArg(call.callee->object.get(), empty.get()));
  return vm.give(
      vm.recording.make(ObjectKind::Made, Py_TYPE(sample.get()), {call.callee, call[0]}));
}

bool view_length(Interpreter& vm, const Call& call) {
  const Val dict = call.takes(1) ? viewed_dict(call[0]) : Val();
  return dict ? vm.give(length_of(vm.recording, dict)) : vm.call_directly(call);
}

bool keys_contain(Interpreter& vm, const Call& call) {
  const Val dict = call.takes(2) ? viewed_dict(call[0]) : Val();
  return dict && vm.call("builtins:dict.__contains__"_object, {dict, call[1]});
}

// Whether CPython would read the entries directly, and not through `keys` and `__getitem__`.
bool is_read_directly(Recording& recording, const Val& source) {
  return source->category == Category::Dict &&
         recording.lookup(source->type, "__iter__"_id)->is("builtins:dict.__iter__"_object) &&
         complete(recording, source);
}

void copy_entries(Recording& recording, const Val& from, const Val& to) {
  for (const Table::Entry& entry : entries_of(from))
    set_entry(recording, to, key_of(recording, entry.key).value(), entry.value);
}

bool copy(Interpreter& vm, const Call& call) {
  if (!call.takes(1) || !is_read_directly(vm.recording, call[0])) return false;
  const Val result = new_dict(vm.recording);
  copy_entries(vm.recording, call[0], result);
  return vm.give(result);
}

bool copy_into(Interpreter& vm, const Call& call) {
  const bool direct = is_read_directly(vm.recording, call[1]) &&
                      PyType_IsSubtype(call[0]->type, &PyODict_Type) == 0;
  if (direct) copy_entries(vm.recording, call[1], call[0]);
  return vm.give(vm.recording.boolean(direct));
}

// The dict itself is only written, so its size does not matter.
bool update(Interpreter& vm, const Call& call) {
  if (call.positional() == 2 && is_bulk(vm.recording, call[1])) return vm.call_on_bulk(call);
  return in_prelude<"update_dict">(vm, call);
}

bool update_display(Interpreter& vm, const Call& call) {
  return call[1]->category == Category::Dict && is_bulk(vm.recording, call[1]) &&
         vm.call("builtins:dict.update"_object, call.arguments);
}

bool merge_keywords(Interpreter& vm, const Call& call) {
  const Val &source = call[0], &keywords = call[1];
  if (!keywords->is_virtual() || !is_read_directly(vm.recording, source)) return false;
  const auto is_given = [&](const Table::Entry& entry) {
    return static_cast<bool>(
        find_entry(vm.recording, keywords, key_of(vm.recording, entry.key).value()));
  };
  if (std::ranges::any_of(entries_of(source), is_given)) return false;
  copy_entries(vm.recording, source, keywords);
  return vm.give(vm.recording.none());
}

// The values, and last the tuple of their keys.
bool keyed_dict(Interpreter& vm, const Call& call) {
  const Vals& parts = call[0]->items();
  complete(vm.recording, parts.back());
  const Val dict = new_dict(vm.recording);
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    const std::optional<Key> key = key_of(vm.recording, parts.back()->items()[i]);
    if (!key) return false;
    set_entry(vm.recording, dict, *key, parts[i]);
  }
  return vm.give(dict);
}

bool clear(Interpreter& vm, const Call& call) {
  if (!call.takes(1) || !call[0]->is_virtual()) return false;
  prepare_to_reshape(vm.recording, call[0]);
  call[0]->as<VirtualValue>().table.reset();
  return vm.give(vm.recording.none());
}

template <bool Equal>
bool compare(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  if (call[1]->category != Category::Dict) return vm.give(vm.recording.constant(Py_NotImplemented));
  return try_fold(vm, call) ||
         vm.call(prelude<"compare_dicts">(), {call[0], call[1], vm.recording.boolean(Equal)});
}

bool make_proxy(Interpreter& vm, const Call& call) {
  return call.takes(1) && call[0]->category == Category::Dict &&
         vm.give(vm.recording.make(ObjectKind::Made, &PyDictProxy_Type, {call.callee, call[0]}));
}

// Each method of a proxy is the same method of the mapping inside.
bool through_proxy(Interpreter& vm, const Call& call) {
  const Val mapping = call[0]->is_virtual() ? call[0]->items()[1]
                                            : vm.recording.load_word(call[0], sizeof(PyObject));
  const Val method = vm.recording.lookup(mapping->type, PyDescr_NAME(call.callee->object.get()));
  return method &&
         call_special(vm, method,
                      {mapping, {call.arguments.begin() + 1, call.arguments.end()}, call.keywords});
}

}  // namespace

void add_dict_substitutes(SubstituteTable& table) {
  table.add("builtins:", "dict", in_prelude<"new_dict">);
  table.add("builtins:dict.", "__getitem__", get_item);
  table.add("builtins:dict.", "get", get);
  table.add("builtins:dict.", "__contains__", contains);
  table.add("builtins:dict.", "copy", copy);
  table.add("builtins:dict.", "__init__ update", update);
  table.add("builtins:dict.", "__or__", in_prelude<"dict_union">);
  table.add("builtins:dict.", "__ior__", in_prelude<"dict_union_in_place">);
  table.add("builtins:dict.", "__eq__", compare<true>);
  table.add("builtins:dict.", "__ne__", compare<false>);
  table.add("builtins:dict.", "pop", in_prelude<"pop_from_dict">);
  table.add("builtins:dict.", "setdefault", in_prelude<"set_default">);
  for (const char* owner : {"builtins:dict.", "collections:OrderedDict."}) {
    table.add(owner, "__setitem__", write_item<3>);
    table.add(owner, "__delitem__", write_item<2>);
    table.add(owner, "keys values items", view);
    table.add(owner, "clear", clear);
    table.add(owner, "fromkeys", in_prelude<"dict_from_keys">);
  }
  table.add("collections:OrderedDict.", "__init__ update", in_prelude<"update_mapping">);
  table.add("collections:OrderedDict.", "pop", in_prelude<"pop_from_ordered_dict">);
  table.add("collections:OrderedDict.", "setdefault", in_prelude<"set_default_in_mapping">);
  table.add("collections:OrderedDict.", "copy", in_prelude<"copy_ordered_dict">);
  table.add("collections:defaultdict.", "__init__", in_prelude<"initialize_default_dict">);
  table.add("collections:defaultdict.", "__missing__", in_prelude<"fill_default_dict">);
  table.add("_collections_abc:", "dict_keys.__len__ dict_values.__len__ dict_items.__len__",
            view_length);
  table.add("_collections_abc:", "dict_keys.__contains__", keys_contain);
  table.add("collections:", "_count_elements", in_prelude<"count_elements">);
  table.add("types:", "MappingProxyType", make_proxy);
  table.add("types:MappingProxyType.",
            "__getitem__ __contains__ __len__ __iter__ get keys values items copy", through_proxy);
  table.add(prelude<"copy_entries">(), copy_into);
  table.add(prelude<"update_display">(), update_display);
  table.add(prelude<"merge_keywords">(), merge_keywords);
  table.add(prelude<"keyed_dict">(), keyed_dict);
}

}  // namespace firesteel
