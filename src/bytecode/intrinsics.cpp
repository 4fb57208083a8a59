#include "bytecode/code.h"

namespace firesteel {
namespace {

struct Row {
  const char* path;
  int operands;
};

#define FIRESTEEL_ROW(name, path, operands) {path, operands},
#define FIRESTEEL_OPERATOR(name, method, ...) {"operator:__" method "__", 2},
#define FIRESTEEL_IN_PLACE(name, method, ...) {"operator:__i" method "__", 2},
constexpr Row kRows[] = {
    FIRESTEEL_INTRINSICS(FIRESTEEL_ROW) FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_OPERATOR)
        FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_IN_PLACE) FIRESTEEL_COMPARISONS(FIRESTEEL_OPERATOR)};

}  // namespace

PyObject* object_of(Intrinsic intrinsic) {
  static PyObject* objects[std::size(kRows)];
  PyObject*& object = objects[static_cast<size_t>(intrinsic)];
  if (object == nullptr) object = find_object(kRows[static_cast<size_t>(intrinsic)].path);
  return object;
}

int operands_of(Intrinsic intrinsic) { return kRows[static_cast<size_t>(intrinsic)].operands; }

}  // namespace firesteel
