// What the standard library writes in C and real models call on every forward.
#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

bool has_placeholder(const Vals& arguments) {
  static PyObject* const placeholder = find_optional_object("functools:Placeholder");
  return placeholder != nullptr && std::ranges::any_of(arguments, [](const Val& argument) {
           return argument->type == Py_TYPE(placeholder);
         });
}

bool make_partial(Interpreter& vm, const Call& call) {
  if (call.positional() == 0 || !vm.recording.lookup(call[0]->type, "__call__"_id) ||
      has_placeholder(call.arguments))
    return vm.call_directly(call);
  Vals parts = {call.callee};
  parts.insert(parts.end(), call.arguments.begin(),
               call.arguments.begin() + static_cast<ptrdiff_t>(call.positional()));
  parts.push_back(keywords_of(vm.recording, call));
  const Val partial = vm.recording.make(ObjectKind::Made, as_class(call.callee), std::move(parts));
  partial->as<VirtualValue>().extent = 1;
  return vm.give(partial);
}

bool call_partial(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val& partial = call[0];
  Call inner;
  Val keywords;
  if (partial->is_virtual()) {
    inner = {partial->items()[1], {partial->items().begin() + 2, partial->items().end() - 1}};
    keywords = partial->items().back();
  } else {
    const Val bound = read_field(recording, partial, "functools:partial.args"_object);
    complete(recording, bound);
    if (has_placeholder(bound->items())) return false;
    inner = {read_field(recording, partial, "functools:partial.func"_object), bound->items()};
    keywords = read_field(recording, partial, "functools:partial.keywords"_object);
  }
  inner.arguments.insert(inner.arguments.end(), call.arguments.begin() + 1,
                         call.arguments.begin() + static_cast<ptrdiff_t>(call.positional()));
  return add_keywords(recording, inner, keywords) &&
         add_keywords(recording, inner, keywords_of(recording, call)) && vm.call(std::move(inner));
}

// A key that is the same on a replay, or an annotation: in `cast(Optional[List[Tensor]], x)`, each
// subscript asks a cache.
bool can_ask_cache_for(Recording& recording, const Val& value) {
  if (const std::optional<Key> key = key_of(recording, value)) return !key->fresh;
  if (value->type == &PyTuple_Type) {
    return std::ranges::all_of(value->items(),
                               [&](const Val& item) { return can_ask_cache_for(recording, item); });
  }
  return value->type == &Py_GenericAliasType ||
         PyType_IsSubtype(value->type, as_type("typing:_BaseGenericAlias"_object)) != 0;
}

// A hit is guarded. The real call follows with the effects, for the cache's statistics and order.
bool call_cached(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  for (const Val& argument : std::span(call.arguments).subspan(1)) {
    // The cache is asked again on every replay, so a key may vary.
    const Foldability parts = argument->category == Category::Tuple
                                  ? foldability_of(recording, {&argument, 1})
                                  : Foldability();
    if (argument->is_varying() || (parts.foldable && parts.varying && !parts.holds_mutable)) {
      // An exported program has no cache to ask.
      if (vm.is_exported()) return in_prelude<"call_uncached">(vm, call);
      continue;
    }
    if (!can_ask_cache_for(recording, argument)) return false;
  }
  Call peek = {recording.constant(peek_cache_function()), call.arguments, call.keywords};
  peek.arguments.insert(peek.arguments.begin(), recording.missing());
  const Val result = recording.compute(peek);
  if (!result) return false;
  if (result == recording.missing()) {
    return vm.call_for_real(
        {call[0], {call.arguments.begin() + 1, call.arguments.end()}, call.keywords},
        "misses_cache"_reason);
  }
  recording.add_effect(Effect::Kind::Call, call.arguments, call.keywords);
  return vm.give(result);
}

// A context variable's value in this segment is kept as a field, and a token's old value likewise.
constexpr intptr_t kContextValue = -1;

Val context_value(Recording& recording, const Val& variable) {
  recording.note_read(variable, kContextValue);
  if (const Field* known = variable->find_field(kContextValue)) return known->value;
  const Val value =
      recording.compute("contextvars:ContextVar.get"_object, {variable, recording.missing()});
  variable->keep_field({kContextValue, {}, value});
  return value;
}

void set_context_value(Recording& recording, const Val& variable, const Val& value) {
  variable->find_field(kContextValue)->value = value;
  recording.note_write(variable, kContextValue);
}

bool get_context(Interpreter& vm, const Call& call) {
  if (!call.takes(1, 2)) return false;
  const Val value = context_value(vm.recording, call[0]);
  if (value != vm.recording.missing() || call.takes(2))
    return vm.give(value != vm.recording.missing() ? value : call[1]);
  const Val fallback = vm.recording.compute(call);
  return fallback && vm.give(fallback);
}

bool set_context(Interpreter& vm, const Call& call) {
  if (!call.takes(2)) return false;
  const Val token =
      vm.recording.make(ObjectKind::Made, &PyContextToken_Type, {call.callee, call[0], call[1]});
  token->keep_field({kContextValue, {}, context_value(vm.recording, call[0])});
  set_context_value(vm.recording, call[0], call[1]);
  vm.recording.add_effect(Effect::Kind::Build, {token});
  return vm.give(token);
}

bool reset_context(Interpreter& vm, const Call& call) {
  if (!call.takes(2) || call[1]->type != &PyContextToken_Type || !call[1]->is_virtual() ||
      call[1]->items()[1] != call[0] || call[1]->as<VirtualValue>().fields.empty())
    return false;
  set_context_value(vm.recording, call[0],
                    std::exchange(call[1]->as<VirtualValue>().fields, {})[0].value);
  vm.recording.add_effect(Effect::Kind::Call, {call.callee, call[0], call[1]});
  return vm.give(vm.recording.none());
}

bool dereference(Interpreter& vm, const Call& call) {
  return call.takes(1) &&
         vm.give(vm.recording.load_word(call[0], offsetof(PyWeakReference, wr_object)));
}

bool make_getter(Interpreter& vm, const Call& call) {
  const bool of_attributes = call.callee->is("operator:attrgetter"_object);
  if (!call.takes(1, SIZE_MAX) ||
      (of_attributes && !std::ranges::all_of(call.arguments, [](const Val& name) {
         return name->type == &PyUnicode_Type;
       })))
    return false;
  Vals parts = call.arguments;
  parts.insert(parts.begin(), call.callee);
  return vm.give(vm.recording.make(ObjectKind::Made, as_class(call.callee), std::move(parts)));
}

template <Literal Name>
bool call_getter(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  if (!call.takes(2)) return false;
  const Val& getter = call[0];
  const Val keys =
      getter->is_virtual()
          ? recording.tuple({getter->items().begin() + 1, getter->items().end()})
          : item_at(recording,
                    recording.compute(find_in_type(getter->type, "__reduce__"_id), {getter}), 1);
  return vm.call(prelude<Name>(), {keys, call[1]});
}

// Objects that only pass a call on to one of their fields.
template <Literal Field>
bool call_field(Interpreter& vm, const Call& call) {
  const Val callee = read_field(vm.recording, call[0], operator""_object < Field>());
  return callee &&
         vm.call({callee, {call.arguments.begin() + 1, call.arguments.end()}, call.keywords});
}

// Guards it, if so.
bool is_type_expression(Recording& recording, const Val& value) {
  if (value->type == &PyTuple_Type) {
    return complete(recording, value) && std::ranges::all_of(value->items(), [&](const Val& item) {
             return is_type_expression(recording, item);
           });
  }
  if (value->is_virtual() || value->is_varying()) return false;
  const Ref module = checked(PyObject_GetAttr(as_object(value->type), "__module__"_id));
  const bool is_of_typing =
      PyUnicode_Check(module.get()) &&
      is_one_of(text_of(module.get()), "typing typing_extensions types collections.abc");
  return (is_of_typing || as_class(value) != nullptr || value->category == Category::Scalar) &&
         recording.fix(value) != nullptr;
}

// As in `Sequence[Tensor]`, which annotations and casts spell out on every call.
bool make_alias(Interpreter& vm, const Call& call) {
  if (!std::ranges::all_of(call.arguments,
                           [&](const Val& v) { return is_type_expression(vm.recording, v); }))
    return false;
  const Ref alias = Peek(vm.recording, Peek::Externals::Copied).call(call);
  PyErr_Clear();
  return alias ? vm.give(vm.recording.constant(alias)) : vm.call_directly(call);
}

// `deque(source, maxlen=0)` is how programs exhaust an iterator.
bool exhaust(Interpreter& vm, const Call& call) {
  const std::span<PyObject* const> names = tuple_items(call.keywords.get());
  return call.arguments.size() == 2 &&
         (names.empty() || (names.size() == 1 && text_of(names[0]) == "maxlen")) &&
         vm.drops_result() && fixed_integer(vm.recording, call[1]) == 0 &&
         vm.call(prelude<"exhaust">(), {call[0]});
}

bool globals(Interpreter& vm, const Call& call) { return call.takes(0) && vm.give(vm.globals()); }

bool natively(Interpreter& vm, const Call& call) { return vm.call_directly(call); }

}  // namespace

bool call_for_constant(Interpreter& vm, const Call& call) {
  const auto is_real = [&](const Val& value) {
    return !value->is_virtual() || foldability_of(vm.recording, {&value, 1}).foldable;
  };
  if (call.callee->is_virtual() || !std::ranges::all_of(call.arguments, is_real))
    return vm.call_directly(call);
  for (const Val& argument : call.arguments) {
    if (argument->category == Category::Scalar) vm.recording.fix(argument);
  }
  const Ref result = Peek(vm.recording).call(call);
  if (!result) return vm.call_has_ended(call, take_exception(), true);
  return vm.give(vm.recording.load_constant(result.get()));
}

void add_library_substitutes(SubstituteTable& table) {
  table.add(prelude<"is_compiled_code">(), [](Interpreter& vm, const Call& /*call*/) {
    return vm.give(vm.recording.boolean(true));
  });
  table.add("functools:", "partial", make_partial);
  table.add("functools:", "partial.__call__", call_partial);
  table.add("functools:", "_lru_cache_wrapper.__call__", call_cached);
  table.add("contextvars:ContextVar.", "get", get_context);
  table.add("contextvars:ContextVar.", "set", set_context);
  table.add("contextvars:ContextVar.", "reset", reset_context);
  table.add("_weakref:", "ref.__call__", dereference);
  table.add("operator:", "itemgetter attrgetter", make_getter);
  table.add("operator:", "itemgetter.__call__", call_getter<"get_items">);
  table.add("operator:", "attrgetter.__call__", call_getter<"get_attributes">);
  table.add("builtins:", "staticmethod.__call__", call_field<"builtins:staticmethod.__func__">);
  table.add("firesteel._native:", "Compiled.__call__",
            call_field<"firesteel._native:Compiled._original_callable">);
  table.add("builtins:", "property property.__new__ property.__init__ staticmethod classmethod",
            natively);
  table.add("types:", "GenericAlias GenericAlias.__new__", make_alias);
  table.add("collections:", "deque", exhaust);
  table.add("builtins:", "globals", globals);
  table.add(FIRESTEEL_PRELUDE,
            "call_natively call_with_both enter_natively import_natively report_unraisable",
            natively);
}

}  // namespace firesteel
