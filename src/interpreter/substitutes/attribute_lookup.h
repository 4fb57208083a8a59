// Python's rules for finding an attribute, up to the point where other code would have to run.
#pragma once

#include "interpreter/recording.h"

namespace firesteel {

struct Access {
  enum class Kind : uint8_t {
    Value,
    Missing,
    Call,      // `call` gives the attribute.
    TensorOp,  // A getter that dispatches, such as `T`.
    Direct,    // C code that has no substitute, and runs no Python.
    Unknown,
  };
  Kind kind;
  Val value;
  Call call;
};

// What a class attribute becomes when it is read through `instance`, or with none through `type`.
Access bind_descriptor(Recording& recording, const Val& attribute, const Val& instance,
                       PyTypeObject* type);

// What `getattribute`, a class's `__getattribute__`, does with the name.
Access look_up_attribute(Recording& recording, const Val& getattribute, const Val& owner,
                         const Val& name);

bool is_data_descriptor(Recording& recording, const Val& attribute);

}  // namespace firesteel
