#include "recorder/counters.h"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "graph/graph.h"

namespace firesteel {

bool can_be_counter(PyObject* tensor) {
  const Layout layout = Layout::of(THPVariable_Unpack(tensor));
  const bool readable =
      layout.dtype == c10::kFloat || layout.dtype == c10::kDouble || layout.dtype == c10::kLong;
  return layout.is_readable() && layout.device.is_cpu() && layout.numel() == 1 && readable &&
         !THPVariable_Unpack(tensor).requires_grad();
}

std::optional<int64_t> increment_by(const Graph& graph, const Node& node, int32_t value) {
  const std::string& name = node.op.schema().name();
  if ((name != "aten::add_" && name != "aten::_foreach_add_") ||
      std::ranges::count(node.arguments[0].values, value) != 1)
    return std::nullopt;
  c10::IValue step = node.arguments[1].constant;
  // What `torch.tensor(1.0)` has just made.
  if (const ValueId made = node.arguments[1].value(); made != kNoValue) {
    const int32_t producer = graph.values[made].producer;
    if (producer < 0 || &graph.nodes[producer] + 1 != &node ||
        graph.nodes[producer].op.schema().name() != "aten::clone")
      return std::nullopt;
    step = graph.nodes[producer].arguments[0].constant;
  }
  if (step.isTensor() && step.toTensor().is_cpu() && step.toTensor().numel() == 1)
    step = step.toTensor().item();
  const c10::IValue alpha = node.arguments.size() > 2 ? node.arguments[2].constant : 1;
  if (!alpha.isScalar() || !alpha.toScalar().equal(1)) return std::nullopt;
  if (step.isDouble() && step.toDouble() == 1) return 1;
  return step.isInt() ? std::optional(step.toInt()) : std::nullopt;
}

PyObject* item_reader() {
  static constexpr auto kRead = [](PyObject* /*self*/, PyObject* const* arguments,
                                   Py_ssize_t /*count*/) -> PyObject* {
    HANDLE_TH_ERRORS
    const at::Tensor& tensor = THPVariable_Unpack(arguments[0]);
    const int64_t increment = PyLong_AsLongLong(arguments[1]);
    const auto sum = [&]<typename T>(T value) {
      return increment == 0 ? value : value + static_cast<T>(increment);
    };
    if (tensor.scalar_type() == c10::kFloat)
      return PyFloat_FromDouble(sum(*tensor.const_data_ptr<float>()));
    if (tensor.scalar_type() == c10::kDouble)
      return PyFloat_FromDouble(sum(*tensor.const_data_ptr<double>()));
    return PyLong_FromLongLong(
        static_cast<int64_t>(sum(static_cast<uint64_t>(*tensor.const_data_ptr<int64_t>()))));
    END_HANDLE_TH_ERRORS
  };
  static PyMethodDef definition = {
      "item_after_adding", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+kRead)),
      METH_FASTCALL};
  static PyObject* const function = checked(PyCFunction_New(&definition, nullptr)).release();
  return function;
}

}  // namespace firesteel
