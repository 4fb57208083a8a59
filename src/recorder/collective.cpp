// A replay calls the same function of torch.distributed, so that its checks, its logging and its
// choice of group and back end are eager's own.
#include "recorder/collective.h"

#include <torch/csrc/autograd/python_variable.h>

#include "bridge/python_call_out.h"
#include "bytecode/internals.h"
#include "policy/policy.h"
#include "python/building.h"

namespace firesteel {
namespace {

// The same nesting of lists and tuples, with `change` applied to all else.
template <typename Change>
Ref map_leaves(PyObject* object, const Change& change) {
  if (!PyList_Check(object) && !PyTuple_Check(object)) return change(object);
  const Ref list = list_of(std::span(PySequence_Fast_ITEMS(object), Py_SIZE(object)),
                           [&](PyObject* item) { return map_leaves(item, change); });
  return PyList_Check(object) ? list : checked(PyList_AsTuple(list.get()));
}

class Collective : public CallOut {
 public:
  Collective(const GraphRecorder::Call& call, std::vector<at::Tensor>& tensors)
      : name_(name_of(call.callable)),
        function_(Ref::borrow(call.callable)),
        keywords_(Ref::borrow(call.keywords)) {
    const Ref arguments = make_tuple(&PyTuple_Type, {call.arguments.begin(), call.arguments.end()});
    // Ellipsis stands for a tensor. A trace must not keep a process group alive.
    pattern_.set(map_leaves(arguments.get(), [&](PyObject* leaf) {
      if (THPVariable_Check(leaf)) {
        tensors.push_back(THPVariable_Unpack(leaf));
        return Ref::borrow(Py_Ellipsis);
      }
      return Py_TYPE(leaf)->tp_weaklistoffset != 0 ? checked(PyWeakref_NewRef(leaf, nullptr))
                                                   : Ref::borrow(leaf);
    }));
  }

  std::vector<at::Tensor> run(at::TensorList tensors) override {
    const pybind11::gil_scoped_acquire gil;
    try {
      const at::Tensor* next = tensors.data();
      const Ref arguments = map_leaves(pattern_.get(), [&](PyObject* leaf) {
        if (leaf == Py_Ellipsis) return checked(THPVariable_Wrap(*next++));
        return Ref::borrow(PyWeakref_CheckRef(leaf) ? referent_of(leaf) : leaf);
      });
      const std::span<PyObject* const> items = tuple_items(arguments.get());
      checked(PyObject_Vectorcall(function_.get(), items.data(),
                                  items.size() - tuple_items(keywords_.get()).size(),
                                  keywords_.get()));
      return {};
    } catch (const PythonError&) {
      throw_from_call_out<CallOutFailed>();
    }
  }

  [[nodiscard]] std::string name() const override { return name_; }

 private:
  std::string name_;
  GraphRef function_, keywords_, pattern_;
};

}  // namespace

c10::intrusive_ptr<CallOut> make_collective(const GraphRecorder::Call& call,
                                            std::vector<at::Tensor>& tensors) {
  return c10::make_intrusive<Collective>(call, tensors);
}

}  // namespace firesteel
