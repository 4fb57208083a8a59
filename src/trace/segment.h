// A segment is the unit of recording and of replay: checks, then tensor work, then effects on
// Python objects, then an exit. It assumes nothing that its own checks do not establish.
#pragma once

#include <memory>
#include <string>

#include "trace/checks.h"
#include "trace/notes.h"
#include "trace/program.h"

namespace firesteel {

struct Junction;

struct Effect {
  enum class Kind : uint8_t {
    Call,           // callable, arguments...
    Build,          // An object whose making is the effect.
    SetItem,        // dict, key, value. A null value deletes, here and below.
    SetCell,        // cell, value
    SetField,       // descriptor, object, value
    FillGenerator,  // generator, the plan of its state
  };
  Kind kind;
  Invocation operands;
};

// A frame of the program around a real call.
struct VisibleFrame {
  Operand code, globals;
  int32_t offset = 0;
  std::vector<Operand> variables;
};

struct Exit {
  enum class Kind : uint8_t { Return, Raise, Call, Continue };
  // How a call counts.
  enum class Count : uint8_t {
    None,
    FillsCache,  // Residual, but it spares later calls, so fullgraph allows it.
    Residual,
    Fallback,  // It is the whole of the compiled callable.
    Forbidden,
  };
  Kind kind = Kind::Return;
  Operand value;
  Invocation call;
  Count count = Count::None;
  Site site;
  std::string callee, reason;
  std::vector<VisibleFrame> frames;
  Operand handled;
  // The inputs of the next junction. The call's result, or its exception, follows them.
  std::vector<Operand> carried;
  Junction* next = nullptr;

  [[nodiscard]] std::string located_reason() const { return site.before(callee + " " + reason); }
};

struct Segment {
  Blueprint blueprint;
  int32_t register_count = 0;
  Checks checks;
  std::unique_ptr<Program> program;
  std::vector<Effect> effects;
  Exit exit;
  SegmentNotes notes;

  // What it counts against the limit on a trace's size.
  [[nodiscard]] size_t size() const {
    return checks.steps.size() + effects.size() + (program ? program->size() : 0);
  }
};

void apply_effects(const Segment& segment, Builder& builder);

// Which registers the program, the effects, the exit and the blueprint read.
std::vector<bool> registers_read(const Segment& segment);

std::string to_string(const Segment& segment);

}  // namespace firesteel
