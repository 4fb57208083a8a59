#include "bridge/export_graph.h"

#include <torch/csrc/Device.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/tensor_memoryformats.h>

#include "python/building.h"

namespace firesteel {
namespace {

// The dispatcher passes these as integers.
Ref export_integer(int64_t integer, c10::TypePtr type) {
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  switch (type->kind()) {
    case c10::TypeKind::ScalarTypeType:
      return Ref::borrow(torch::getTHPDtype(c10::ScalarType(integer)));
    case c10::TypeKind::LayoutType: return Ref::borrow(torch::getTHPLayout(c10::Layout(integer)));
    case c10::TypeKind::MemoryFormatType:
      return Ref::borrow(torch::utils::getTHPMemoryFormat(c10::MemoryFormat(integer)));
    default: return to_python(integer);
  }
}

Ref export_constant(const c10::IValue& constant, const c10::TypePtr& type) {
  if (constant.isBool()) return to_python(constant.toBool());
  if (constant.isInt()) return export_integer(constant.toInt(), type);
  if (constant.isDouble()) return to_python(constant.toDouble());
  if (constant.isComplexDouble())
    return checked(PyComplex_FromDoubles(constant.toComplexDouble().real(),
                                         constant.toComplexDouble().imag()));
  if (constant.isString()) return make_string(constant.toStringView());
  if (constant.isDevice()) return checked(THPDevice_New(constant.toDevice()));
  if (constant.isCapsule()) return make_string(static_cast<CallOut&>(*constant.toCapsule()).name());
  if (constant.isList()) {
    return list_of(constant.toListRef(),
                   [&](const c10::IValue& item) { return export_constant(item, type); });
  }
  if (!constant.isTensor())
    return constant.isNone() ? Ref::borrow(Py_None) : make_string(constant.tagKind());
  const at::Tensor& tensor = constant.toTensor();
  if (tensor.defined() && tensor.unsafeGetTensorImpl()->is_wrapped_number())
    return export_constant(tensor.item(), type);
  return checked(THPVariable_Wrap(tensor));
}

}  // namespace

Ref export_graph(const Graph& graph, std::span<const int32_t> nodes,
                 std::span<const ValueId> inputs, std::span<const ValueId> outputs) {
  const auto export_value = [&](ValueId id) {
    if (id == kNoValue) return Ref::borrow(Py_None);
    const GraphValue& value = graph.values[id];
    return construct("firesteel._graphs:Value"_object, id,
                     Ref::borrow(torch::getTHPDtype(value.layout.dtype)),
                     value.is_number ? Ref() : list_of(value.layout.sizes));
  };
  const auto export_node = [&](int32_t index) {
    const Node& node = graph.nodes[index];
    const c10::Argument* declared = node.op.schema().arguments().data();
    const auto export_argument = [&](const Argument& argument) {
      const c10::TypePtr& type = (declared++)->real_type();
      if (argument.kind == Argument::Kind::Constant)
        return export_constant(argument.constant, type);
      if (argument.kind == Argument::Kind::NumberList) {
        const c10::IValue* item = argument.constant.toListRef().data();
        return list_of(argument.values, [&](ValueId number) {
          const c10::IValue& constant = *item++;
          return number == kNoValue ? export_constant(constant, type) : export_value(number);
        });
      }
      return argument.value() != kNoValue ? export_value(argument.value())
                                          : list_of(argument.values, export_value);
    };
    return construct("firesteel._graphs:Node"_object, node.op.schema().name(),
                     node.op.schema().overload_name(), list_of(node.arguments, export_argument),
                     list_of(node.results, export_value));
  };
  return construct("firesteel._graphs:Graph"_object, list_of(inputs, export_value),
                   list_of(nodes, export_node), list_of(outputs, export_value));
}

}  // namespace firesteel
