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

std::optional<int64_t> increment_by(const Node& node, int32_t value) {
  if (node.op.schema().name() != "aten::add_" || node.arguments[0].value() != value)
    return std::nullopt;
  const c10::IValue &step = node.arguments[1].constant, &alpha = node.arguments[2].constant;
  const c10::IValue amount = step.isTensor() ? step.toTensor().item() : step;
  const bool is_plain = amount.isInt() && alpha.isInt() && alpha.toInt() == 1;
  return is_plain ? std::optional(amount.toInt()) : std::nullopt;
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
