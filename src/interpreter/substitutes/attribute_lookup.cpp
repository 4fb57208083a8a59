#include "interpreter/substitutes/attribute_lookup.h"

#include "bytecode/code.h"
#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

using Kind = Access::Kind;

Access found(Val value) { return {value ? Kind::Value : Kind::Missing, std::move(value)}; }
Access found_or_direct(Val value) { return {value ? Kind::Value : Kind::Direct, std::move(value)}; }
Access by_calling(Val callee, Vals arguments) {
  return {Kind::Call, {}, {std::move(callee), std::move(arguments)}};
}

Val class_dict(Recording& recording, PyTypeObject* type) {
  if (type->tp_dict == nullptr) return recording.load_constant(dict_of_type(type));
  return recording.load_word(recording.constant(type), offsetof(PyTypeObject, tp_dict));
}

Access read_tensor_property(Recording& recording, const Val& descriptor, const Val& tensor) {
  PyObject* getter = descriptor->object.get();
  if (can_be_overridden(getter) && may_be_overridden(recording, {&tensor, 1}))
    return by_calling(recording.constant(prelude<"overridden_property">()), {descriptor, tensor});
  switch (kind_of_builtin(getter)) {
    case CallKind::LayoutQuery: return found_or_direct(read_layout(recording, descriptor, tensor));
    case CallKind::TensorQuery:
      if (text_of(PyDescr_NAME(getter)).ends_with("grad") &&
          getter != "torch:Tensor.retains_grad"_object)
        return found_or_direct(read_gradient(recording, tensor));
      if (tensor->is_wrapper()) return {Kind::Unknown};
      if (tensor->is_produced() || recording.graph().has_irreversible_work()) return {Kind::Direct};
      recording.guard_tensor(tensor);
      return found_or_direct(recording.load_through(descriptor, tensor));
    case CallKind::TensorOp: return {Kind::TensorOp};
    default: return {Kind::Unknown};
  }
}

Access read_through_c_descriptor(Recording& recording, const Val& descriptor, const Val& instance) {
  PyObject* name = PyDescr_NAME(descriptor->object.get());
  if (descriptor->is(PyDict_GetItem(dict_of_type(&PyBaseObject_Type), "__class__"_id)))
    return found(recording.constant(instance->type));
  if (text_of(name) == "__dict__") {
    PyTypeObject* type = as_class(instance);
    if (type == nullptr) return found_or_direct(instance_dict(recording, instance));
    return found(
        recording.make(ObjectKind::Made, &PyDictProxy_Type,
                       {recording.constant(&PyDictProxy_Type), class_dict(recording, type)}));
  }
  if (instance->category == Category::Tensor)
    return read_tensor_property(recording, descriptor, instance);
  if (is_tensor_class(instance->type) ||
      as_object(PyDescr_TYPE(descriptor->object.get())) == "torch._C:_FunctionBase"_object)
    return {Kind::Direct};
  if (instance->category == Category::Scalar) {
    const Val value =
        fold(recording, "builtins:getattr"_object, {instance, recording.constant(name)});
    if (value || !instance->fixed) return found_or_direct(value);
  }
  if (const std::optional<Val> field = read_field(recording, instance, descriptor)) {
    // CPython words the error for an empty slot.
    return *field || descriptor->type == &PyMemberDescr_Type ? found(*field) : Access{Kind::Direct};
  }
  const bool of_python_itself =
      PyType_HasFeature(PyDescr_TYPE(descriptor->object.get()), Py_TPFLAGS_HEAPTYPE) == 0 &&
      std::string_view(PyDescr_TYPE(descriptor->object.get())->tp_name).find('.') ==
          std::string_view::npos;
  return {of_python_itself || instance->is_virtual() ? Kind::Direct : Kind::Unknown};
}

Access read_tuple_field(Recording& recording, const Val& descriptor, const Val& tuple) {
  const Val recipe =
      recording.compute(find_in_type(descriptor->type, "__reduce__"_id), {descriptor});
  const std::optional<int64_t> index =
      fixed_integer(recording, item_at(recording, item_at(recording, recipe, 1), 0));
  return found_or_direct(
      index && tuple->category == Category::Tuple ? item_at(recording, tuple, *index) : Val());
}

bool overrides_reads(Recording& recording, const Val& attribute) {
  return is_data_descriptor(recording, attribute) &&
         recording.lookup(attribute->type, "__get__"_id);
}

Access instance_attribute(Recording& recording, const Val& owner, const Val& name,
                          const Val& dict_of_thread = {}) {
  const Val attribute = recording.lookup(owner->type, name->object.get());
  if (attribute && overrides_reads(recording, attribute))
    return bind_descriptor(recording, attribute, owner, owner->type);
  if (const Val dict = dict_of_thread ? dict_of_thread : instance_dict(recording, owner)) {
    if (Val own = find_entry(recording, dict, name_key(recording, name->object.get())))
      return found(std::move(own));
  }
  return attribute ? bind_descriptor(recording, attribute, owner, owner->type)
                   : Access{Kind::Missing};
}

Access class_attribute(Recording& recording, const Val& owner, const Val& name) {
  const Val of_metaclass = recording.lookup(owner->type, name->object.get());
  if (of_metaclass && overrides_reads(recording, of_metaclass))
    return bind_descriptor(recording, of_metaclass, owner, owner->type);
  if (const Val attribute = recording.lookup(as_class(owner), name->object.get())) {
    if (owner->weak) {
      recording.note_shared_read(owner, reinterpret_cast<uintptr_t>(name->object.get()));
      recording.expect_unchanged(attribute, find_in_type(as_class(owner), name->object.get()));
    }
    return bind_descriptor(recording, attribute, {}, as_class(owner));
  }
  return of_metaclass ? bind_descriptor(recording, of_metaclass, owner, owner->type)
                      : Access{Kind::Missing};
}

Access module_attribute(Recording& recording, const Val& module, const Val& name) {
  Access access = instance_attribute(recording, module, name);
  if (access.kind != Kind::Missing) return access;
  const Val hook = find_entry(recording, instance_dict(recording, module),
                              name_key(recording, "__getattr__"_id));
  return hook ? by_calling(hook, {name}) : access;
}

Access super_attribute(Recording& recording, const Val& super, const Val& name) {
  if (!super->is_virtual() || text_of(name->object.get()) == "__class__") return {Kind::Direct};
  const Val& self = super->items()[2];
  PyTypeObject* after = as_class(super->items()[1]);
  const bool of_class = as_class(self) != nullptr && PyType_IsSubtype(as_class(self), after) != 0;
  PyTypeObject* start = of_class ? as_class(self) : self->type;
  recording.is_subtype(start, &PyBaseObject_Type);
  const auto mro = tuple_items(start->tp_mro);
  for (auto base = std::ranges::find(mro, as_object(after)) + 1; base < mro.end(); ++base) {
    const Val attribute =
        recording.constant(*base)->weak
            ? find_entry(recording, class_dict(recording, as_type(*base)),
                         name_key(recording, name->object.get()))
            : recording.constant(PyDict_GetItem(dict_of_type(as_type(*base)), name->object.get()));
    if (attribute) return bind_descriptor(recording, attribute, of_class ? Val() : self, start);
  }
  return instance_attribute(recording, super, name);
}

Access method_attribute(Recording& recording, const Val& method, const Val& name) {
  if (const Val attribute = recording.lookup(method->type, name->object.get()))
    return bind_descriptor(recording, attribute, method, method->type);
  return by_calling(recording.constant("builtins:getattr"_object),
                    {read_field(recording, method, "types:MethodType.__func__"_object), name});
}

}  // namespace

bool is_data_descriptor(Recording& recording, const Val& attribute) {
  return recording.lookup(attribute->type, "__set__"_id) ||
         recording.lookup(attribute->type, "__delete__"_id);
}

Access bind_descriptor(Recording& recording, const Val& attribute, const Val& instance,
                       PyTypeObject* type) {
  const Val get = recording.lookup(attribute->type, "__get__"_id);
  if (!get) return found(attribute);
  const void* slot = wrapped_slot(get);
  const auto is_like = [&](const PyTypeObject& kind) {
    return slot == reinterpret_cast<void*>(kind.tp_descr_get);
  };
  if (slot == nullptr)
    return by_calling(
        get, {attribute, instance ? instance : recording.none(), recording.constant(type)});
  if (is_like(PyStaticMethod_Type))
    return found_or_direct(
        read_field(recording, attribute, "builtins:staticmethod.__func__"_object));
  if (is_like(PyClassMethodDescr_Type))
    return found(bind_method(recording, attribute, recording.constant(type)));
  if (is_like(PyClassMethod_Type)) {
    const Val function = read_field(recording, attribute, "builtins:classmethod.__func__"_object);
    if (!since_python(13) && recording.lookup(function->type, "__get__"_id))
      return bind_descriptor(recording, function, recording.constant(type), type);
    return found(bind_method(recording, function, recording.constant(type)));
  }
  if (is_like(PyInstanceMethod_Type)) {
    const Val function = recording.load_word(attribute, offsetof(PyInstanceMethodObject, func));
    return found(instance ? recording.make(ObjectKind::Method, &PyMethod_Type, {function, instance})
                          : function);
  }
  const bool is_compiled = as_object(attribute->type) == "firesteel._native:Compiled"_object;
  if (is_compiled &&
      read_field(recording, attribute, "firesteel._native:Compiled._original_callable"_object)
              ->type != &PyFunction_Type) {
    return found(attribute);
  }
  const bool binds = is_like(PyFunction_Type) || is_like(PyMethodDescr_Type) ||
                     is_like(PyWrapperDescr_Type) || is_compiled ||
                     as_object(attribute->type) == "functools:_lru_cache_wrapper"_object;
  const bool is_field = is_like(PyMemberDescr_Type) || is_like(PyGetSetDescr_Type);
  const bool is_tuple_field = as_object(attribute->type) == "collections:_tuplegetter"_object;
  if (!binds && !is_field && !is_tuple_field && !is_like(PyProperty_Type)) return {Kind::Unknown};
  if (!instance) return found(attribute);
  if (binds) return found(bind_method(recording, attribute, instance));
  if (is_field) return read_through_c_descriptor(recording, attribute, instance);
  if (is_tuple_field) return read_tuple_field(recording, attribute, instance);
  const Val getter = read_field(recording, attribute, "builtins:property.fget"_object);
  return getter->is(Py_None) ? Access{Kind::Direct} : by_calling(getter, {instance});
}

Access look_up_attribute(Recording& recording, const Val& getattribute, const Val& owner,
                         const Val& name) {
  const void* slot = wrapped_slot(getattribute);
  const auto is_like = [&](const PyTypeObject& kind) {
    return slot == reinterpret_cast<void*>(kind.tp_getattro);
  };
  if (slot == nullptr)
    return getattribute->type == &PyFunction_Type ? by_calling(getattribute, {owner, name})
                                                  : Access{Kind::Unknown};
  if (is_like(PyBaseObject_Type))
    return as_class(owner) == nullptr ? instance_attribute(recording, owner, name)
                                      : Access{Kind::Unknown};
  if (is_like(PyType_Type)) return class_attribute(recording, owner, name);
  // The classes of pybind11 differ only in that they give their methods unbound.
  if (is_like(*Py_TYPE("torch._C:DispatchKey"_object))) {
    const Val attribute = recording.lookup(as_class(owner), name->object.get());
    return attribute && attribute->type == &PyInstanceMethod_Type
               ? found(attribute)
               : class_attribute(recording, owner, name);
  }
  if (is_like(PyModule_Type)) return module_attribute(recording, owner, name);
  if (is_like(PySuper_Type)) return super_attribute(recording, owner, name);
  if (is_like(PyMethod_Type)) return method_attribute(recording, owner, name);
  if (is_like(*as_type("_thread:_local"_object))) {
    const Val dict = recording.compute({getattribute, {owner, recording.constant("__dict__"_id)}});
    return dict ? instance_attribute(recording, owner, name, dict) : Access{Kind::Unknown};
  }
  const bool is_annotation =
      owner->type == &Py_GenericAliasType || as_object(owner->type) == "types:UnionType"_object;
  const Val part = is_annotation ? recording.compute("builtins:getattr"_object,
                                                     {owner, name, recording.missing()})
                                 : Val();
  if (!part) return {Kind::Unknown};
  return found(part == recording.missing() ? Val() : part);
}

}  // namespace firesteel
