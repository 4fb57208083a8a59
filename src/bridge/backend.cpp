#include "bridge/backend.h"

#include <torch/csrc/autograd/python_variable.h>

#include "bridge/export_graph.h"
#include "bridge/python_call_out.h"
#include "python/building.h"

namespace firesteel {
namespace {

Ref wrap_tensors(at::TensorList tensors) {
  std::vector<Ref> objects;
  for (const at::Tensor& tensor : tensors) objects.push_back(checked(THPVariable_Wrap(tensor)));
  return make_tuple(&PyTuple_Type, std::move(objects));
}

class BackendCall : public CallOut {
 public:
  BackendCall(std::shared_ptr<GraphRef> compiler, Excerpt excerpt)
      : compiler_(std::move(compiler)), excerpt_(std::move(excerpt)) {}

  // It compiles on first use, so that the back end sees real inputs and no graph in vain.
  std::vector<at::Tensor> run(at::TensorList tensors) override {
    const pybind11::gil_scoped_acquire gil;
    try {
      const Ref inputs = wrap_tensors(tensors);
      if (compiled_.get() == nullptr) compiled_.set(compile(inputs));
      const Ref compiled = Ref::borrow(compiled_.get());
      std::vector<at::Tensor> results =
          unwrap(checked(PyObject_Call(compiled.get(), inputs.get(), nullptr)));
      has_run_ = true;
      return results;
    } catch (const PythonError&) {
      // What has run before fails on its data, and eager has the words for that.
      if (has_run_ && PyErr_ExceptionMatches(PyExc_Exception) != 0)
        throw_from_call_out<python_error>();
      throw_from_call_out<CallOutFailed>();
    }
  }

  [[nodiscard]] std::string name() const override {
    return "the back end, on " + std::to_string(excerpt_.nodes.size()) + " ops";
  }

 private:
  [[nodiscard]] Ref compile(const Ref& inputs) const {
    const auto is_written = [&](ValueId input) {
      return std::ranges::find(excerpt_.written, excerpt_.graph->storage(input)) !=
             excerpt_.written.end();
    };
    return construct(
        compiler_->get(),
        export_graph(*excerpt_.graph, excerpt_.nodes, excerpt_.inputs, excerpt_.outputs),
        excerpt_.phase, inputs, list_of(excerpt_.inputs, is_written));
  }

  [[nodiscard]] std::vector<at::Tensor> unwrap(const Ref& outputs) const {
    std::vector<at::Tensor> results;
    PyObject* sequence = outputs.get();
    const bool is_sequence = PyTuple_Check(sequence) || PyList_Check(sequence);
    for (Py_ssize_t i = 0; is_sequence && i < Py_SIZE(sequence); ++i) {
      PyObject* item = PySequence_Fast_GET_ITEM(sequence, i);
      if (THPVariable_Check(item)) results.push_back(THPVariable_Unpack(item));
    }
    if (results.size() == excerpt_.outputs.size()) return results;
    PyErr_Format(
        PyExc_TypeError,
        "the back end's callable must give a sequence of %zu tensors, as its graph does; got %s",
        excerpt_.outputs.size(), Py_TYPE(sequence)->tp_name);
    throw PythonError();
  }

  std::shared_ptr<GraphRef> compiler_;
  Excerpt excerpt_;
  GraphRef compiled_;
  bool has_run_ = false;
};

class PythonBackend : public Backend {
 public:
  explicit PythonBackend(Ref compiler)
      : compiler_(std::make_shared<GraphRef>(std::move(compiler))) {}

  [[nodiscard]] c10::intrusive_ptr<CallOut> adopt(Excerpt excerpt) const override {
    return c10::make_intrusive<BackendCall>(compiler_, std::move(excerpt));
  }

 private:
  std::shared_ptr<GraphRef> compiler_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Ref compiler) {
  return std::make_shared<PythonBackend>(std::move(compiler));
}

}  // namespace firesteel
