// The blocking collectives of torch.distributed, which become nodes of the graph.
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

constexpr std::string_view kCollectives =
    "all_reduce reduce broadcast barrier send recv gather scatter all_gather all_gather_single "
    "all_gather_into_tensor reduce_scatter reduce_scatter_single reduce_scatter_tensor all_to_all "
    "all_to_all_single";

// Guards the argument. False unless it is made of tensors, constants, groups and reductions.
bool scan(Recording& recording, const Val& value, Vals& tensors, bool is_nested = false) {
  if (value->category == Category::Tensor) {
    tensors.push_back(value);
    return !value->is_wrapper();
  }
  if (value->type == &PyList_Type || value->type == &PyTuple_Type) {
    return !is_nested && complete(recording, value) &&
           std::ranges::all_of(value->items(), [&](const Val& item) {
             return scan(recording, item, tensors, true);
           });
  }
  const bool is_setting =
      value->category == Category::Scalar
          ? !value->is_varying() && !value->is(Py_Ellipsis)
          : PyType_IsSubtype(value->type, as_type("torch.distributed:ProcessGroup"_object)) != 0 ||
                as_object(value->type) == "torch.distributed:ReduceOp.RedOpType"_object;
  return is_setting && recording.fix(value) != nullptr;
}

bool names_its_source(const Call& call) {
  bool named = call.positional() > 1 && !call[1]->is(Py_None);
  size_t index = call.positional();
  for (PyObject* keyword : tuple_items(call.keywords.get()))
    named |= !call[index++]->is(Py_None) && text_of(keyword).ends_with("src");
  return named;
}

bool call_collective(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  if (call.callee->is_virtual() || recording.segment().checks.modes.intercepted_by != nullptr)
    return false;
  const std::string name = name_of(recording.fix(call.callee));
  Vals tensors;
  if (!is_one_of(name, kCollectives) ||
      !std::ranges::all_of(call.arguments,
                           [&](const Val& v) { return scan(recording, v, tensors); }) ||
      !vm.has_plain_ops(tensors))
    return false;
  // The result of a receive from any rank may change.
  if (name == "recv" && !names_its_source(call)) return vm.call_directly(call);
  return vm.call_collective(call, tensors);
}

}  // namespace

void add_collective_substitutes(SubstituteTable& table) {
  // They all share the code of one wrapper. torch may have been built without them.
  if (PyObject* any = find_optional_object("torch.distributed:all_reduce"))
    table.add(any, call_collective);
}

}  // namespace firesteel
