#include "interpreter/recording.h"

#include "bytecode/code.h"
#include "bytecode/internals.h"
#include "ops/unseen.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

using enum Check::Kind;

bool is_immutable(PyTypeObject* type) {
  return PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0 || is_value_type(type);
}

Category category_of(PyTypeObject* type) {
  if (PyType_FastSubclass(type, Py_TPFLAGS_TUPLE_SUBCLASS)) return Category::Tuple;
  if (PyType_FastSubclass(type, Py_TPFLAGS_LIST_SUBCLASS)) return Category::List;
  if (PyType_FastSubclass(type, Py_TPFLAGS_DICT_SUBCLASS)) return Category::Dict;
  if (type == &PyFunction_Type || type == &PyMethod_Type || type == &PyCell_Type)
    return Category::Opaque;
  if (is_value_type(type)) return Category::Scalar;
  if (PyType_IsSubtype(type, &PySet_Type) != 0 || PyType_IsSubtype(type, &PyFrozenSet_Type) != 0)
    return Category::Set;
  return PyType_IsSubtype(type, as_type("collections:deque"_object)) != 0 ? Category::Deque
                                                                          : Category::Opaque;
}

Value* allocate_value(Category category, PyObject* object) {
  switch (category) {
    case Category::Scalar: return new ScalarValue();
    case Category::Tensor: return new TensorValue();
    case Category::Tuple:
    case Category::List:
    case Category::Deque:
    case Category::Dict:
    case Category::Set: return new ContainerValue();
    case Category::Opaque: break;
  }
  if (PyType_Check(object)) return new ClassValue();
  return new OpaqueValue();
}

// Whether a trace may keep the object alive and know it by its address.
bool is_permanent(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (object == Py_None || object == Py_Ellipsis || object == Py_NotImplemented ||
      PyBool_Check(object) || PyCode_Check(object))
    return true;
  if (PyType_Check(object)) return is_immutable(as_type(object));
  if (PyCFunction_Check(object)) return descriptor_of_bound_builtin(object) == nullptr;
  if (PyObject* owner = owner_of(object)) return is_immutable(as_type(owner));
  for (PyObject* interned : {"torch:dtype"_object, "torch:layout"_object,
                             "torch:memory_format"_object, "re:Pattern"_object}) {
    if (as_object(type) == interned) return true;
  }
  return PyType_IsSubtype(type, as_type("enum:Enum"_object)) != 0;
}

uint64_t route_of(const void* address) {
  return combine_hashes(1, reinterpret_cast<uintptr_t>(address));
}

uint64_t route_of_input(int32_t index) { return combine_hashes(2, index); }

}  // namespace

PyObject* descriptor_of_bound_builtin(PyObject* builtin) {
  const auto* method = reinterpret_cast<PyCFunctionObject*>(builtin);
  if (method->m_self == nullptr || PyModule_Check(method->m_self) || PyType_Check(method->m_self))
    return nullptr;
  for (PyObject* base : tuple_items(Py_TYPE(method->m_self)->tp_mro)) {
    PyObject* found = PyDict_GetItemString(dict_of_type(as_type(base)), method->m_ml->ml_name);
    if (found != nullptr && Py_TYPE(found) == &PyMethodDescr_Type &&
        reinterpret_cast<PyMethodDescrObject*>(found)->d_method == method->m_ml) {
      return found;
    }
  }
  return nullptr;
}

Recording::Recording(Registers& registers, Junction& junction, Trace* trace)
    : registers_(registers),
      history_(junction.history),
      sizes_(junction.sizes),
      dynamic_(trace != nullptr ? trace->dynamic : Dynamic::Never),
      trace_(trace) {
  segment_->checks.modes = Modes::current();
  missing_ = constant(object_of(Intrinsic::Missing));
}

Recording::~Recording() {
  // Breaks the cycles, with no allocation. A value that is held stays in the list.
  for (Val value(all_values_.next == &all_values_ ? nullptr : all_values_.next); value;
       value = Val(value->next == &all_values_ ? nullptr : value->next)) {
    value->clear();
  }
}

Val Recording::enlist(Value* value, PyTypeObject* type, PyObject* object, Category category) {
  value->type = type;
  value->object = Ref::borrow(object);
  value->category = category;
  value->previous = &all_values_;
  value->next = std::exchange(all_values_.next, value);
  value->next->previous = value;
  return Val(value);
}

Val Recording::new_value(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  const bool is_plain = is_graph_tensor(object),
             is_wrapper = !is_plain && is_wrapper_tensor(object);
  const Category category = is_plain || is_wrapper ? Category::Tensor : category_of(type);
  Val value = enlist(allocate_value(category, object), type, object, category);
  if (is_wrapper) value->as<TensorValue>().is_wrapper = true;
  return value;
}

Val Recording::constant(PyObject* object) {
  if (object == nullptr) return {};
  // Numbers that a long loop computes would pile up in the table.
  const bool transient = PyLong_CheckExact(object) || PyFloat_CheckExact(object);
  if (const auto found = transient ? known_.end() : known_.find(object); found != known_.end()) {
    if (!found->second->fixed) fix(found->second);
    return found->second;
  }
  Val value = new_value(object);
  value->fixed = true;
  value->weak = PyType_Check(object) && !is_immutable(as_type(object));
  value->route = route_of(object);
  if (!transient) known_.emplace(object, value);
  return value;
}

Val Recording::make(ObjectKind kind, PyTypeObject* type, Vals items) {
  const Category category = category_of(type);
  // An address, which counts as an int, is no scalar: it has no value until its object is built.
  Val value = enlist(new VirtualValue(), type, nullptr,
                     category == Category::Scalar ? Category::Opaque : category);
  auto& made = value->as<VirtualValue>();
  made.kind = kind;
  made.items = std::move(items);
  made.complete = true;
  return value;
}

Val Recording::produced(PyObject* tensor, bool flexible) {
  Val value = is_transformed_tensor(tensor)
                  ? enlist(new TensorValue(), Py_TYPE(tensor), tensor, Category::Tensor)
                  : new_value(tensor);
  if (flexible) make_flexible(value);
  auto& result = value->as<TensorValue>();
  result.produced = result.has_guarded_layout = true;
  return value;
}

int32_t Recording::new_register(PyObject* object) {
  registers_.push_back(Ref::borrow(object));
  return static_cast<int32_t>(registers_.size() - 1);
}

Operand Recording::hold(PyObject* constant) {
  std::vector<Ref>& constants = segment_->blueprint.constants;
  auto entry = held_.find(constant);
  if (entry == held_.end()) {
    constants.push_back(Ref::borrow(constant));
    entry = held_.emplace(constant, static_cast<int32_t>(constants.size() - 1)).first;
  }
  return {Operand::Kind::Constant, entry->second};
}

void Recording::emit(Check check) {
  if (check.object != nullptr && check.kind != WordIs) hold(check.object);
  check.site = locate();
  segment_->checks.sequence.push_back(check);
}

void Recording::emit_for_object(Check::Kind strong, Check::Kind weak, int32_t subject,
                                const Val& object) {
  const Ref held =
      object->weak ? checked(PyWeakref_NewRef(object->object.get(), nullptr)) : object->object;
  const bool loads = strong == LoadConstant;
  emit({object->weak ? weak : strong, loads ? -1 : subject, loads ? subject : -1, 0, held.get()});
}

int32_t Recording::register_of(const Val& value) {
  if (value->in_register >= 0) return value->in_register;
  value->in_register = new_register(value->object.get());
  if (value->is_produced()) {
    lets_transformed_escape |= is_transformed_tensor(value->object.get());
    graph_.add_output(value->object.get(), value->in_register);
  } else {
    emit_for_object(LoadConstant, LoadWeak, value->in_register, value);
  }
  return value->in_register;
}

Operand Recording::operand(const Val& value) {
  const bool is_constant = value->fixed && !value->weak &&
                           (value->in_register < 0 || value->category != Category::Scalar);
  return is_constant ? hold(value->object.get()) : Operand::in_register(register_of(value));
}

Val Recording::admit_scalar(int32_t in_register, uint64_t route) {
  PyObject* object = registers_[in_register].get();
  Val value = new_value(object);
  value->in_register = in_register;
  value->route = route;
  value->as<ScalarValue>().varying = true;
  if (history_.varies(route, object)) {
    emit({TypeIs, in_register, -1, 0, as_object(value->type)});
  } else {
    fix(value);
  }
  return value;
}

Val Recording::admit(int32_t in_register, uint64_t route) {
  PyObject* object = registers_[in_register].get();
  if (object == nullptr) {
    emit({Absent, in_register});
    return {};
  }
  const bool permanent = is_permanent(object);
  if (!permanent && is_value_type(Py_TYPE(object))) return admit_scalar(in_register, route);
  const auto found = known_.find(object);
  if (found != known_.end() && !found->second->fixed) {
    emit({IsRegister, in_register, -1, found->second->in_register});
    return found->second;
  }
  // A constant tuple that turns up again is read like any other.
  if (permanent || PyType_Check(object) ||
      (found != known_.end() && found->second->category != Category::Tuple)) {
    Val value = constant(object);
    emit_for_object(Is, IsWeak, in_register, value);
    return value;
  }
  emit_for_object(TypeIs, TypeIsWeak, in_register, constant(Py_TYPE(object)));
  Val value = new_value(object);
  value->in_register = in_register;
  value->route = route;
  // Whether two tuples are one object matters only to `is`, which asks for itself.
  if (value->category != Category::Tuple) known_.insert_or_assign(object, value);
  // What kind of tensor an instance of a subclass is depends on these two.
  if (value->category == Category::Tensor && as_object(value->type) != "torch:Tensor"_object &&
      as_object(value->type) != "torch.nn:Parameter"_object) {
    lookup(value->type, "__torch_dispatch__"_id);
    if (!lookup(value->type, "__torch_function__"_id)
             ->is("torch._C:_disabled_torch_function_impl"_object))
      take_over_functions();
  }
  return value;
}

Recording::FunctionState& Recording::take_over_functions() {
  if (functions) return *functions;
  const Modes& modes = segment_->checks.modes;
  segment_->checks.hides_overrides = true;
  hidden_overrides_.emplace();
  functions.emplace().overrides = modes.overrides;
  for (int i = 0; i < modes.function_modes + (modes.default_device_type < 0 ? 0 : 1); ++i)
    functions->modes.push_back(compute("torch._C:_get_function_stack_at"_object, {integer(i)}));
  functions->modes_at_start = functions->modes;
  return *functions;
}

Val Recording::input(int32_t index) { return admit(index, route_of_input(index)); }

Val Recording::unread_class(int32_t index) {
  PyObject* object = registers_[index].get();
  if (!PyType_Check(object) || is_immutable(as_type(object))) return {};
  Val value = new_value(object);
  value->in_register = index;
  value->as<ClassValue>().unread = true;
  return value;
}

void Recording::expect_change_of_input(int32_t index) {
  history_.mark_varying(route_of_input(index));
}

Val Recording::load(Check check, PyObject* object, uint64_t route) {
  check.out = new_register(object);
  emit(check);
  return admit(check.out, route);
}

Val Recording::load_constant(PyObject* object) {
  if (is_value_type(Py_TYPE(object))) return constant(object);
  return load({LoadConstant, -1, -1, 0, object}, object, route_of(object));
}

Val Recording::load_word(const Val& owner, int64_t offset) {
  note_read(owner, offset);
  PyObject* object = word_at(owner->object.get(), offset);
  if (const Field* known = owner->find_field(offset)) {
    if (!has_written(owner, offset)) expect_unchanged(known->value, object);
    return known->value;
  }
  const bool trusted = owner->fixed && (owner->type == &PySlice_Type ||
                                        (PyFunction_Check(owner->object.get()) &&
                                         is_prelude(PyFunction_GET_GLOBALS(owner->object.get()))));
  Val value = trusted ? constant(object)
                      : load({LoadWord, register_of(owner), -1, static_cast<int32_t>(offset)},
                             object, combine_hashes(owner->route, offset));
  owner->keep_field({offset, {}, value});
  return value;
}

Val Recording::load_item(const Val& sequence, int64_t index) {
  PyObject* object = sequence->object.get();
  const int64_t size = Py_SIZE(object);
  const bool trusted = sequence->fixed && sequence->category == Category::Tuple;
  if (index >= size || index < -size) {
    if (!trusted) guard(SizeIs, sequence, size);
    return {};
  }
  PyObject* item = PySequence_Fast_GET_ITEM(object, index < 0 ? index + size : index);
  if (trusted) return constant(item);
  const uint64_t route = combine_hashes(sequence->route, index);
  if (sequence->is_flexible()) history_.mark_varying(route);
  Val value = load({LoadItem, register_of(sequence), -1, static_cast<int32_t>(index)}, item, route);
  if (sequence->is_flexible() && value->route == route) make_flexible(value);
  return value;
}

firesteel::Probe& Recording::probe_of(const Val& subject, Probe::Kind kind) {
  std::vector<firesteel::Probe>& probes = segment_->checks.probes;
  int32_t& known = kind == Probe::Kind::Attributes ? subject->as<ClassValue>().probe
                                                   : subject->as<ContainerValue>().probe;
  if (known >= 0 && kind != Probe::Kind::Keys) return probes[known];
  const auto index = static_cast<int32_t>(probes.size());
  emit({Check::Kind::Probe, register_of(subject), -1, index});
  firesteel::Probe& probe = probes.emplace_back(firesteel::Probe{kind});
  if (kind != Probe::Kind::Keys) known = index;
  if (kind == Probe::Kind::Attributes) {
    const auto mro = tuple_items(as_type(subject->object.get())->tp_mro);
    probe.mro.assign(mro.begin(), mro.end());
  }
  return probe;
}

int32_t Recording::probe_entry(const Val& dict, PyObject* key) {
  firesteel::Probe& probe = probe_of(dict, Probe::Kind::Values);
  const int32_t out = new_register(PyDict_GetItem(dict->object.get(), key));
  hold(key);
  probe.entries.push_back({key, out});
  return out;
}

Val Recording::load_entry(const Val& dict, PyObject* key) {
  return admit(probe_entry(dict, key), combine_hashes(dict->route, PyObject_Hash(key)));
}

Vals Recording::load_keys(const Val& dict) {
  std::vector<Probe::Entry> entries;
  PyObject* key = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict->object.get(), &position, &key, nullptr) != 0;) {
    entries.push_back({nullptr, new_register(key)});
  }
  probe_of(dict, Probe::Kind::Keys).entries = entries;
  Vals keys;
  for (const Probe::Entry& entry : entries)
    keys.push_back(admit(entry.out, combine_hashes(~dict->route, keys.size())));
  return keys;
}

Val Recording::load_instance_dict(const Val& owner) {
  const Ref dict = checked(PyObject_GenericGetDict(owner->object.get(), nullptr));
  return load({LoadInstanceDict, register_of(owner)}, dict.get(), combine_hashes(owner->route, 3));
}

Val Recording::lookup(PyTypeObject* type, PyObject* name) {
  if (is_immutable(type)) return constant(find_in_type(type, name));
  const Val owner = constant(type);
  const auto key = reinterpret_cast<intptr_t>(name);
  if (const Field* known = owner->find_field(key)) return known->value;
  firesteel::Probe& probe = probe_of(owner, Probe::Kind::Attributes);
  const int32_t out = new_register(find_in_type(type, name));
  hold(name);
  probe.entries.push_back({name, out});
  Val value = admit(out, combine_hashes(owner->route, PyObject_Hash(name)));
  owner->keep_field({key, {}, value});
  return value;
}

bool Recording::is_subtype(PyTypeObject* type, PyTypeObject* base) {
  if (type != base && !is_immutable(type)) probe_of(constant(type), Probe::Kind::Attributes);
  return PyType_IsSubtype(type, base) != 0;
}

Val Recording::load_through(const Val& descriptor, const Val& owner) {
  PyObject* getter = fix(descriptor);
  const Ref result =
      Ref::steal(Py_TYPE(getter)->tp_descr_get(getter, owner->object.get(), nullptr));
  PyErr_Clear();
  if (!result) return {};
  return load({LoadThrough, register_of(owner), -1, 0, getter}, result.get(),
              combine_hashes(owner->route, descriptor->route));
}

void Recording::guard(Check::Kind kind, const Val& subject, int64_t number, PyObject* object) {
  emit({kind, register_of(subject), -1, static_cast<int32_t>(number), object});
}

PyObject* Recording::fix(const Val& value) {
  if (!value->fixed) {
    value->fixed = true;
    if (auto* scalar = value->if_is<ScalarValue>()) scalar->varying = scalar->flexible = false;
    value->weak = value->category != Category::Scalar && value->type->tp_weaklistoffset != 0;
    emit_for_object(value->category == Category::Scalar ? Equals : Is, IsWeak, value->in_register,
                    value);
  }
  return value->object.get();
}

void Recording::guard_apart(const Val& value) {
  if (value->is_virtual() || value->is_produced() || PyType_Check(value->object.get())) return;
  if (apart_.insert(register_of(value)).second)
    segment_->checks.distinct.push_back(value->in_register);
}

bool Recording::has_written(const Val& owner, uint64_t part) const {
  return writers_.contains(combine_hashes(route_of(owner->type), part));
}

void Recording::note_write(const Val& owner, uint64_t part) {
  note_shared_write(owner, part);
  // The effect holds it, so that its death could not be seen in this segment.
  must_end |= owner->as<ObjectValue>().is_watched && Py_REFCNT(owner->object.get()) == 2;
  Vals& writers = writers_[combine_hashes(route_of(owner->type), part)];
  if (std::ranges::find(writers, owner) == writers.end()) writers.push_back(owner);
}

void Recording::note_read(const Val& owner, uint64_t part) {
  note_shared_read(owner, part);
  if (writers_.empty()) return;
  const auto found = writers_.find(combine_hashes(route_of(owner->type), part));
  if (found == writers_.end() || (found->second.size() == 1 && found->second[0] == owner)) return;
  guard_apart(owner);
  for (const Val& writer : found->second) guard_apart(writer);
}

void Recording::compile(const Trace& trace) {
  const WithoutDispatchModes unseen;
  segment_->register_count = static_cast<int32_t>(registers_.size());
  segment_->program = graph_.finish(trace.settings, segment_->notes.sites);
  segment_->checks.simplify(registers_read(*segment_));
}

std::unique_ptr<Segment> Recording::finish() { return std::move(segment_); }

}  // namespace firesteel
