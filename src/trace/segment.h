// A segment is the unit of recording and of replay: checks, then tensor work, then effects on
// Python objects, then an exit. It assumes nothing that its own checks do not establish.
#pragma once

#include <memory>
#include <string>

#include "trace/checks.h"
#include "trace/notes.h"
#include "trace/program.h"
#include "trace/reasons.h"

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
  uint16_t site = 0;
};

// A frame of the program around a real call.
struct VisibleFrame {
  Operand code, globals;
  int32_t offset = 0;
  std::vector<Operand> variables;
};

struct Exit {
  enum class Kind : uint8_t { Return, Raise, Call, Continue };
  // How a call counts. The kind of its reason decides, except for a fallback.
  enum class Count : uint8_t {
    None,
    FillsCache,
    Tolerated,
    Residual,
    Fallback,  // It is the whole of the compiled callable.
    Forbidden,
  };
  Kind kind = Kind::Return;
  Operand value;
  Invocation call;
  Count count = Count::None;
  bool hands_over = false;  // The call has CPython finish a frame.
  Site site;
  Stop stop;  // Set for a call, unless that only hands a frame over or repeats an op.
  std::vector<VisibleFrame> frames;
  Operand handled;
  // The inputs of the next junction. The call's result, or its exception, follows them.
  std::vector<Operand> carried;
  Junction* next = nullptr;

  [[nodiscard]] std::string located_reason() const { return site.before(stop.message); }
};

// What a replay must know to be interrupted as eager would. A moment is a count of the program's
// instructions since the start of the segment.
struct Timing {
  // Places that read what is then written, with no tensor op in between to let another thread in.
  std::vector<uint64_t> updates;
  // Empty unless the program has a handler around an op. By site: the moment of its first op.
  std::vector<uint32_t> moments;
  uint32_t first_irreversible = 0;
};

// All that follows the tensor work.
struct Ending {
  Blueprint blueprint;
  int32_t register_count = 0;
  std::vector<Effect> effects;
  // If set, no override sees the effects, and this is the state after them.
  std::optional<Overrides> overrides;
  Exit exit;
};

// The ending that is taken in place of the segment's when a node fails in the middle of the plan.
// It has registers of its own, so that a replay pays nothing for them.
struct NodeExit : Ending {
  struct Move {
    int32_t from, to;
  };
  std::vector<Move> borrowed;  // From the segment's registers.
  std::vector<int32_t> kept;   // For the tensors that the plan hands over.

  [[nodiscard]] Registers registers_from(const Registers& of_segment,
                                         std::vector<Ref> tensors) const;
  [[nodiscard]] size_t size() const {
    return register_count + blueprint.constants.size() + effects.size();
  }
};

struct Segment : Ending {
  Checks checks;
  std::unique_ptr<Program> program;
  std::vector<NodeExit> node_exits;
  Timing timing;
  SegmentNotes notes;

  // What it counts against the limit on a trace's size.
  [[nodiscard]] size_t size() const;
};

void apply_effects(const Ending& ending, Builder& builder);

// Which registers the program, the effects, the exits and the blueprint read.
std::vector<bool> registers_read(const Segment& segment);

std::string to_string(const Segment& segment);

}  // namespace firesteel
