#include "bridge/capturer.h"

#include "bridge/python_call_out.h"
#include "python/building.h"

namespace firesteel {
namespace {

// As an error of C++, which the plan can outlive.
[[noreturn]] void throw_as_text() {
  const Ref text = checked(PyObject_Str(take_exception().get()));
  throw std::runtime_error(std::string(text_of(text.get())));
}

class PythonCapture final : public cuda::Capture {
 public:
  void call(PyObject* method) const {
    if (!Ref::steal(PyObject_CallMethodNoArgs(object.get(), method))) throw_as_text();
  }
  // The stream has to leave the capture, and the first error tells more than a second.
  void abandon() const {
    const Ref first = PyErr_Occurred() != nullptr ? take_exception() : Ref();
    if (!Ref::steal(PyObject_CallMethodNoArgs(object.get(), "end"_id))) PyErr_Clear();
    if (first) restore_exception(first);
  }
  void replay() override {
    const pybind11::gil_scoped_acquire gil;
    call("replay"_id);
  }

  GraphRef object;
};

class PythonCapturer final : public cuda::Capturer {
 public:
  explicit PythonCapturer(Ref begin) : begin_(std::move(begin)) {}

  [[nodiscard]] std::shared_ptr<cuda::Capture> capture(
      c10::Device device, const cuda::Capture* sharing,
      c10::function_ref<void()> work) const override {
    const pybind11::gil_scoped_acquire gil;
    auto made = std::make_shared<PythonCapture>();
    try {
      made->object.set(construct(
          begin_.get(), std::max<int>(device.index(), 0),
          sharing == nullptr ? Py_None : static_cast<const PythonCapture*>(sharing)->object.get()));
    } catch (const PythonError&) {
      throw_as_text();
    }
    try {
      work();
    } catch (python_error& error) {
      made->abandon();
      error.restore();
      throw_as_text();
    } catch (...) {
      made->abandon();
      throw;
    }
    made->call("end"_id);
    return made;
  }

 private:
  GraphRef begin_;
};

}  // namespace

std::unique_ptr<const cuda::Capturer> make_capturer(Ref begin) {
  return std::make_unique<PythonCapturer>(std::move(begin));
}

}  // namespace firesteel
