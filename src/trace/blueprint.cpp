#include "trace/blueprint.h"

#include <bit>

#include "bytecode/code.h"
#include "bytecode/eval_loop.h"
#include "bytecode/frames.h"
#include "bytecode/internals.h"

namespace firesteel {
namespace {

Ref make_function(const std::vector<Ref>& parts) {
  Ref function = checked(PyFunction_New(parts[kCode].get(), parts[kGlobals].get()));
  auto* object = reinterpret_cast<PyFunctionObject*>(function.get());
  object->func_defaults = Py_XNewRef(parts[kDefaults].get());
  object->func_kwdefaults = Py_XNewRef(parts[kKeywordDefaults].get());
  object->func_closure = Py_XNewRef(parts[kClosure].get());
  word_at(function.get(), kAnnotationsOffset) = Py_XNewRef(parts[kAnnotations].get());
  return function;
}

Ref make_method(PyTypeObject* type, PyObject* function, PyObject* self) {
  if (type == &PyMethod_Type) return checked(PyMethod_New(function, self));
  const descrgetfunc bind = Py_TYPE(function)->tp_descr_get;
  const bool binds_class = Py_TYPE(function) == &PyClassMethodDescr_Type;
  return checked(binds_class ? bind(function, nullptr, self)
                             : bind(function, self, as_object(Py_TYPE(self))));
}

Ref make_iterator(PyObject* source, int64_t position) {
  // A subclass's own `__iter__` has had its turn.
  Ref iterator = checked(builtin_base(Py_TYPE(source))->tp_iter(source));
  while (position-- > 0 && Ref::steal(PyIter_Next(iterator.get()))) {
  }
  return iterator;
}

Ref make_instance(PyTypeObject* type, std::vector<Ref> arguments) {
  PyTypeObject* base = builtin_base(type);
  const Ref tuple = make_tuple(&PyTuple_Type, std::move(arguments));
  Ref instance = checked(base->tp_new(type, tuple.get(), nullptr));
  if (PyExceptionClass_Check(as_object(base)))
    checked(base->tp_init(instance.get(), tuple.get(), nullptr));
  return instance;
}

int32_t resume_offset(PyObject* code, const ObjectPlan& plan) {
  const bool fresh = plan.kind == ObjectKind::Generator &&
                     GeneratorState(plan.extent) != GeneratorState::Suspended;
  return fresh ? decode(code).start_offset : decode(code).instructions[plan.position].resume_offset;
}

}  // namespace

std::vector<Ref> Builder::get_all(std::span<const Operand> operands) {
  std::vector<Ref> objects;
  objects.reserve(operands.size());
  for (const Operand operand : operands) objects.push_back(Ref::borrow(get(operand)));
  return objects;
}

Ref Builder::invoke(const Invocation& call) {
  constexpr size_t kFew = 8;
  PyObject* few[kFew];
  std::vector<PyObject*> many(call.arguments.size() > kFew ? call.arguments.size() : 0);
  PyObject** arguments = many.empty() ? few : many.data();
  for (size_t i = 0; i < call.arguments.size(); ++i) arguments[i] = get(call.arguments[i]);
  const size_t positional = call.arguments.size() - tuple_items(call.keywords.get()).size();
  return call_python(get(call.callable), arguments, positional, call.keywords.get());
}

// Cycles close through mutable objects, which are registered while they are still empty.
PyObject* Builder::build(const ObjectPlan& plan) {
  if (PyObject* built = registers_[plan.home].get()) return built;
  constexpr int kDeepest = 500;
  if (++depth_ == kDeepest) build_parts_of(plan);
  const bool needs_parts_first = plan.kind != ObjectKind::List && plan.kind != ObjectKind::Dict &&
                                 plan.kind != ObjectKind::Cell && plan.kind != ObjectKind::Set &&
                                 plan.kind != ObjectKind::Generator;
  if (needs_parts_first) {
    for (const Operand item : plan.items) get(item);
  }
  if (!registers_[plan.home]) fill((registers_[plan.home] = allocate(plan)).get(), plan);
  --depth_;
  return registers_[plan.home].get();
}

// From the leaves up and without recursion, for a chain that is longer than the stack is deep.
void Builder::build_parts_of(const ObjectPlan& plan) {
  std::vector<const ObjectPlan*> order = {&plan};
  std::vector<bool> seen(blueprint_.objects.size());
  for (size_t i = 0; i < order.size(); ++i) {
    for (const auto& parts : {order[i]->items, order[i]->fields, {order[i]->attributes}}) {
      for (const Operand part : parts) {
        if (part.kind != Operand::Kind::Object || seen[part.index]) continue;
        seen[part.index] = true;
        if (!registers_[blueprint_.objects[part.index].home])
          order.push_back(&blueprint_.objects[part.index]);
      }
    }
  }
  for (; order.size() > 1; order.pop_back()) build(*order.back());
}

Ref Builder::allocate(const ObjectPlan& plan) {
  PyTypeObject* type = as_type(get(plan.type));
  const auto item = [&](size_t index) { return get(plan.items[index]); };
  const auto call = [&](PyObject* callable, size_t first) {
    const std::vector<Ref> arguments = get_all(std::span(plan.items).subspan(first));
    return checked(
        PyObject_Vectorcall(callable, as_arguments(arguments.data()), arguments.size(), nullptr));
  };
  switch (plan.kind) {
    case ObjectKind::Instance: return make_instance(type, get_all(plan.items));
    case ObjectKind::Tuple: return make_tuple(type, get_all(plan.items));
    case ObjectKind::List:
      return type == &PyList_Type ? checked(PyList_New(0)) : make_instance(type, {});
    case ObjectKind::Dict:
      return type == &PyDict_Type ? checked(PyDict_New()) : make_instance(type, {});
    case ObjectKind::Set: return checked(PyObject_Call(item(0), item(1), nullptr));
    case ObjectKind::Cell: return checked(PyCell_New(nullptr));
    case ObjectKind::Function: return make_function(get_all(plan.items));
    case ObjectKind::Method: return make_method(type, item(0), item(1));
    case ObjectKind::Made: {
      if (plan.extent == 0 && PyFunction_Check(item(0))) {
        return checked(call_despite_signals([&] {
                         return Ref::steal(PyObject_CallOneArg(item(0), item(1)));
                       }).release());
      }
      if (plan.extent == 0) return call(item(0), 1);
      const Ref positional = make_tuple(
          &PyTuple_Type, get_all(std::span(plan.items).subspan(1, plan.items.size() - 2)));
      return checked(PyObject_Call(item(0), positional.get(), get(plan.items.back())));
    }
    case ObjectKind::Iterator: return make_iterator(item(0), plan.position);
    case ObjectKind::Shadow: return Ref::borrow(item(1));
    case ObjectKind::Reversed: {
      Ref iterator = call(as_object(&PyReversed_Type), 0);
      checked(PyObject_CallMethod(iterator.get(), "__setstate__", "L",
                                  static_cast<long long>(plan.position)));
      return iterator;
    }
    case ObjectKind::Count: return make_iterator(call(as_object(&PyRange_Type), 0).get(), 0);
    case ObjectKind::Generator:
      return make_generator(item(kFrameCode), item(kFrameGlobals), item(kFrameName),
                            item(kFrameQualifiedName));
    case ObjectKind::Activation:
      return make_activation(item(kFrameCode), item(kFrameGlobals),
                             resume_offset(item(kFrameCode), plan),
                             get_all(std::span(plan.items).subspan(kFrameHeader)));
  }
  return {};
}

void Builder::fill(PyObject* object, const ObjectPlan& plan) {
  const std::vector<Operand>& items = plan.items;
  if (plan.kind == ObjectKind::List) {
    for (const Operand item : items) checked(PyList_Append(object, get(item)));
  } else if (plan.kind == ObjectKind::Dict) {
    const auto store = PyODict_Check(object) ? PyODict_SetItem : PyDict_SetItem;
    for (size_t i = 0; i < items.size(); i += 2)
      checked(store(object, get(items[i]), get(items[i + 1])));
  } else if (plan.kind == ObjectKind::Set) {
    for (size_t i = 2; i < items.size(); i += 2) {
      checked(PyObject_CallFunctionObjArgs(get(items[i]), object, get(items[i + 1]), nullptr));
    }
  } else if (plan.kind == ObjectKind::Cell) {
    checked(PyCell_Set(object, get(items[0])));
  } else if (plan.kind == ObjectKind::Generator) {
    fill_generator(object, plan);
  }
  if (PyObject* attributes = get(plan.attributes)) checked(set_instance_dict(object, attributes));
  for (size_t i = 0; i < plan.fields.size(); i += 2) {
    PyObject* descriptor = get(plan.fields[i]);
    checked(Py_TYPE(descriptor)->tp_descr_set(descriptor, object, get(plan.fields[i + 1])));
  }
}

void Builder::fill_generator(PyObject* generator, const ObjectPlan& plan) {
  const auto state = GeneratorState(plan.extent);
  firesteel::fill_generator(generator, state, resume_offset(get(plan.items[kFrameCode]), plan),
                            get_all(std::span(plan.items).subspan(kFrameHeader)),
                            get(plan.items[kFrameHandled]));
}

PyTypeObject* builtin_base(PyTypeObject* type) {
  // Every class statement gives this deallocator, and C code cannot name it.
  const destructor of_python_classes = as_type("enum:Enum"_object)->tp_dealloc;
  while (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0 &&
         type->tp_dealloc == of_python_classes &&
         PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) == 0) {
    type = type->tp_base;
  }
  return type;
}

bool same_value(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b) || PyCode_Check(a)) return false;
  const auto same_bits = [](double x, double y) {
    return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y);
  };
  if (PyFloat_Check(a)) return same_bits(PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b));
  if (PyTuple_Check(a)) return std::ranges::equal(tuple_items(a), tuple_items(b), same_value);
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a) ||
      as_object(Py_TYPE(a)) == "torch:device"_object) {
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  }
  // Equality would overlook the sign of a zero, or the bounds of an empty range.
  if (!PyRange_Check(a) &&
      (PyNumber_Check(a) == 0 || PyType_HasFeature(Py_TYPE(a), Py_TPFLAGS_HEAPTYPE) != 0))
    return false;
  return same_value(checked(PyObject_Repr(a)).get(), checked(PyObject_Repr(b)).get());
}

}  // namespace firesteel
