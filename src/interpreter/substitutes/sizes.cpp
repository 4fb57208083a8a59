// Layouts of tensors, and the bindings that look at sizes before they dispatch.
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

int64_t rank_of(const Val& tensor) {
  return PyTuple_GET_SIZE(sizes_of(tensor->object.get()).get());
}

Val shape_of(Recording& recording, const Val& tensor) {
  Vals sizes;
  for (int64_t dim = 0, rank = rank_of(tensor); dim < rank; ++dim)
    sizes.push_back(recording.load_size(tensor, dim));
  return recording.make(ObjectKind::Tuple, as_type("torch:Size"_object), std::move(sizes));
}

// Null if it is no query of sizes alone.
Val changing_size(Recording& recording, std::string_view name, const Call& call) {
  const Val& tensor = call[0];
  if (call.arguments.size() == 2 && name == "size") {
    const std::optional<int64_t> dim = fixed_integer(recording, call[1]);
    const int64_t rank = rank_of(tensor);
    const bool is_named = call.takes(2) || text_of(tuple_items(call.keywords.get())[0]) == "dim";
    return is_named && dim && *dim >= -rank && *dim < rank
               ? recording.load_size(tensor, (*dim + rank) % rank)
               : Val();
  }
  if (!call.takes(1)) return {};
  if (name == "__len__") return recording.load_size(tensor, 0);
  if (is_one_of(name, "size shape")) return shape_of(recording, tensor);
  if (is_one_of(name, "numel nelement"))
    return fold(recording, "math:prod"_object, {shape_of(recording, tensor)});
  return {};
}

bool follows_sizes(std::string_view name) {
  return is_one_of(name,
                   "__len__ shape size stride numel nelement nbytes is_contiguous is_same_size");
}

// The checks can ask a tensor for more than its sizes only once it exists.
void require_real(const Call& call) {
  if (std::ranges::any_of(call.arguments, [](const Val& v) { return v->is_produced(); }))
    throw NeedsCut();
}

bool involves_changing_sizes(Recording& recording, const Val& value) {
  if (value->category == Category::Tensor) recording.guard_tensor(value);
  if (value->is_flexible()) return true;
  const bool is_slice = value->type == &PySlice_Type;
  if (!is_slice && value->type != &PyTuple_Type) return false;
  if (!is_slice) complete(recording, value);
  return std::ranges::any_of(
      is_slice ? slice_parts(recording, value) : value->items(),
      [&](const Val& part) { return involves_changing_sizes(recording, part); });
}

bool needs_spelling_out(Interpreter& vm, const Call& call) {
  return call.positional() > 0 && call[0]->category == Category::Tensor &&
         vm.recording.segment().checks.modes.intercepted_by == nullptr &&
         std::ranges::any_of(call.arguments, [&](const Val& v) {
           return involves_changing_sizes(vm.recording, v);
         });
}

template <Literal Name>
bool index(Interpreter& vm, const Call& call) {
  if (!needs_spelling_out(vm, call)) return false;
  Call with_binding = call;
  with_binding.arguments.insert(with_binding.arguments.begin(), call.callee);
  return in_prelude<Name>(vm, with_binding);
}

Val overload(Recording& recording, std::string_view name) {
  return recording.constant(find_object("torch:ops.aten." + std::string(name) + "._op"));
}

// The binding dispatches nothing for a tensor that happens to be contiguous.
bool contiguous(Interpreter& vm, const Call& call) {
  return call.positional() == 1 && needs_spelling_out(vm, call) &&
         vm.call_tensor_op(
             {overload(vm.recording, "contiguous.default"), call.arguments, call.keywords});
}

bool call_overload(Interpreter& vm, const Call& call) {
  return vm.call_tensor_op({overload(vm.recording, text_of(call[0]->object.get())),
                            {call.arguments.begin() + 1, call.arguments.end()}});
}

bool call_directly(Interpreter& vm, const Call& call) {
  return vm.call_tensor_op_directly({call[0], {call.arguments.begin() + 1, call.arguments.end()}});
}

}  // namespace

bool guard_arguments(Recording& recording, const Call& call) {
  const auto fits = [](const Val& v) {
    return v->category == Category::Tensor || v->category == Category::Scalar;
  };
  if (!std::ranges::all_of(call.arguments, fits)) return false;
  for (const Val& argument : call.arguments) {
    if (argument->category == Category::Tensor) {
      recording.guard_tensor(argument);
    } else {
      recording.fix(argument);
    }
  }
  return recording.segment().checks.modes.intercepted_by == nullptr;
}

Val read_layout(Recording& recording, const Val& descriptor, const Val& tensor) {
  recording.guard_tensor(tensor);
  PyObject* getter = descriptor->object.get();
  if (const std::string_view name = text_of(PyDescr_NAME(getter));
      tensor->is_flexible() && follows_sizes(name)) {
    const Call call = {descriptor, {tensor}};
    if (Val size = changing_size(recording, name, call)) return size;
    require_real(call);
    return recording.compute(
        {recording.constant("builtins:getattr"_object), {tensor, recording.string(name)}}, 0, true);
  }
  const Ref result = checked(Py_TYPE(getter)->tp_descr_get(getter, tensor->object.get(), nullptr));
  return Peek(recording).adopt(result.get());
}

bool query_layout(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  if (!guard_arguments(recording, call)) return vm.call_tensor_op(call);
  const std::string qualified = name_of(call.callee->object.get());
  const std::string name = qualified.substr(qualified.rfind('.') + 1);
  if (follows_sizes(name) && std::ranges::any_of(call.arguments, [](const Val& v) {
        return v->is_flexible() && v->category == Category::Tensor;
      })) {
    if (Val size = call[0]->is_flexible() ? changing_size(recording, name, call) : Val())
      return vm.give(std::move(size));
    require_real(call);
    const Val result = recording.compute(call, /*route=*/0, /*varying=*/true);
    return result ? vm.give(result) : vm.call_directly(call);
  }
  Peek peek(recording);
  const Ref result = peek.call(call);
  PyErr_Clear();
  return result ? vm.give(peek.adopt(result.get())) : vm.call_directly(call);
}

void add_size_substitutes(SubstituteTable& table) {
  table.add("torch._C:TensorBase.", "__getitem__", index<"read_indexed">);
  table.add("torch._C:TensorBase.", "__setitem__", index<"write_indexed">);
  table.add("torch._C:TensorBase.", "contiguous", contiguous);
  table.add(prelude<"aten">(), call_overload);
  table.add(prelude<"call_directly">(), call_directly);
}

}  // namespace firesteel
