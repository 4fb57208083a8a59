#include "interpreter/argument_scan.h"

#include "bytecode/internals.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/purity.h"

namespace firesteel {

ArgumentScan::ArgumentScan(Recording& recording, const Call& call) : recording_(recording) {
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (i >= call.positional())
      keyword_ = text_of(tuple_items(call.keywords.get())[i - call.positional()]);
    position_ = static_cast<int32_t>(i);
    scan(call[i], 0);
  }
}

void ArgumentScan::scan(const Val& value, int depth) {
  constexpr int kDeepest = 16;
  if (value->category == Category::Tensor) {
    tensors.push_back(value);
  } else if (value->category == Category::Scalar) {
    scan_scalar(value, depth);
  } else if (is_tensor_class(value->type) || as_object(value->type) == "torch:Generator"_object ||
             (value->is_sequence() && is_bulk(recording_, value))) {
    verdict = std::max(verdict, Verdict::Direct);
  } else if (value->is_sequence() && depth < kDeepest &&
             value->type->tp_iter == builtin_base(value->type)->tp_iter) {
    complete(recording_, value);
    for (const Val& item : value->items()) scan(item, depth + 1);
  } else if (value->type == &PySlice_Type) {
    for (const Val& part : slice_parts(recording_, value)) scan(part, depth + 1);
  } else if (builtin_base(value->type) == &PyBaseObject_Type &&
             recording_.lookup(value->type, "__torch_function__"_id)) {
    overriders.push_back(value);
    verdict = std::max(verdict, Verdict::Overridden);
  } else if (!is_enum_with_builtin_value(value) &&
             !foldability_of(recording_, {&value, 1}).foldable) {
    verdict = Verdict::Residual;
  }
}

void ArgumentScan::scan_scalar(const Val& value, int depth) {
  PyObject* object = value->object.get();
  if (PyLong_Check(object) || PyFloat_Check(object)) {
    numbers.push_back({object, value->is_varying() ? value->in_register : -1, value->is_flexible(),
                       keyword_, position_, depth > 0});
    if (value->is_varying()) varying.push_back(value);
  } else if (value->is_varying() && PyNumber_Check(object) != 0) {
    verdict = std::max(verdict, Verdict::Direct);
  } else {
    recording_.fix(value);
  }
}

}  // namespace firesteel
