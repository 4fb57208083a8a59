// Owned references to Python objects, and errors of the C API as C++ exceptions.
#pragma once

#include <Python.h>

#include <algorithm>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace firesteel {

// Says that Python's error indicator is set.
struct PythonError : std::exception {
  [[nodiscard]] const char* what() const noexcept override { return "a Python error is set"; }
};

class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  static Ref steal(PyObject* object) { return Ref(object); }
  template <typename T>
  static Ref borrow(T* object) {
    return Ref(Py_XNewRef(reinterpret_cast<PyObject*>(object)));
  }

  [[nodiscard]] PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  explicit Ref(PyObject* object) : object_(object) {}
  PyObject* object_ = nullptr;
};

// Takes the new reference that a C API function returned, or throws its error.
inline Ref checked(PyObject* result) {
  if (result == nullptr) throw PythonError();
  return Ref::steal(result);
}

inline void checked(const Ref& result) {
  if (!result) throw PythonError();
}

inline int checked(int status) {
  if (status < 0) throw PythonError();
  return status;
}

template <typename T>
PyObject* as_object(T* object) {
  return reinterpret_cast<PyObject*>(object);
}

inline PyTypeObject* as_type(PyObject* object) { return reinterpret_cast<PyTypeObject*>(object); }

// An array of Ref has the layout of the array that vectorcall takes.
inline PyObject* const* as_arguments(const Ref* refs) {
  return reinterpret_cast<PyObject* const*>(refs);
}

inline std::span<PyObject* const> tuple_items(PyObject* tuple) {
  if (tuple == nullptr) return {};
  return {reinterpret_cast<PyTupleObject*>(tuple)->ob_item,
          static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

template <size_t Size>
struct Literal {
  char text[Size];
  constexpr Literal(const char (&from)[Size]) { std::copy_n(from, Size, text); }  // NOLINT
};

// "name"_id is that string, interned once and kept.
template <Literal Text>
PyObject* operator""_id() {
  static PyObject* const interned = PyUnicode_InternFromString(Text.text);
  return interned;
}

// The object at a path such as "collections:OrderedDict.pop". It is kept for good.
PyObject* find_object(std::string_view path);
// As above, but null if the attribute does not exist in this build.
PyObject* find_optional_object(std::string_view path);

template <Literal Path>
PyObject* operator""_object() {
  // Not a guarded static: an import may hand the GIL to a thread that would wait on the guard.
  static PyObject* found = nullptr;
  if (found == nullptr) found = find_object(Path.text);
  return found;
}

// When the program ends, CPython unwinds the stack of a daemon thread that asks for the GIL. Our
// destructors must not run without it, so in these two such a thread waits for the end instead.
// As vectorcall; null if it raises.
Ref call_python(PyObject* callable, PyObject* const* arguments, size_t positional,
                PyObject* keywords);
void take_gil(PyThreadState* thread);

std::string_view text_of(PyObject* string);
Ref make_string(std::string_view text);
Ref make_tuple(PyTypeObject* type, std::vector<Ref> items);

// Clears the error indicator and returns its exception, with the traceback attached.
Ref take_exception();
// The reverse; adds no context.
void restore_exception(Ref exception);

// Calls `visit` with each of the words of `list`, which spaces separate.
template <typename Visit>
void for_each_word(std::string_view list, Visit visit) {
  while (!list.empty()) {
    const size_t end = std::min(list.find(' '), list.size());
    visit(list.substr(0, end));
    list.remove_prefix(std::min(end + 1, list.size()));
  }
}

}  // namespace firesteel
