// A loop is unrolled, so that its turns fuse, until its length changes or its graph grows too
// large. From then on it is a cycle: a segment ends with each turn, and all turns start at one
// junction. For that, the numbers in the frames become inputs, and the containers that it may fill
// real.
#include "interpreter/interpreter.h"
#include "interpreter/serializer.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

bool is_jump(const Instruction& instruction) {
  return instruction.op >= Op::Jump && instruction.op <= Op::JumpIfExhausted;
}

// The innermost.
std::optional<Loop> loop_around(const Code& code, int32_t position) {
  std::optional<Loop> loop;
  for (int32_t at = position; at < std::ssize(code.instructions); ++at) {
    const Instruction& jump = code.instructions[at];
    if (is_jump(jump) && jump.argument <= position && (!loop || jump.argument >= loop->head))
      loop = {&code, jump.argument, at};
  }
  return loop;
}

void build_containers(const Val& value, Serializer& serializer,
                      std::unordered_set<const Value*>& seen) {
  if (!value || !value->is_virtual() || !seen.insert(value.get()).second) return;
  if (value->category == Category::List || value->category == Category::Dict ||
      value->category == Category::Set) {
    serializer.operand(value);
  } else if (value->is_virtual(ObjectKind::Cell) || value->is_virtual(ObjectKind::Method) ||
             value->category == Category::Tuple) {
    for (const Val& item : value->items()) build_containers(item, serializer, seen);
  }
}

}  // namespace

bool Interpreter::has_other_length(PyObject* length) {
  // An export has only one call to learn from.
  return is_exported() ||
         (trace_ != nullptr && trace_->loop_lengths.varies(place_in_all_frames(), length));
}

// To read the list would fix its length, which in an exported program is the loop's.
bool Interpreter::joins_list_of_exported_cycle(const Call& call) const {
  return is_exported() && !trace_->cycles.empty() && !call.arguments.empty() &&
         call[0]->type == &PyList_Type && !call[0]->is_virtual() &&
         (call.callee->is("torch:stack"_object) || call.callee->is("torch:cat"_object));
}

bool Interpreter::is_changing_batch(const Val& sequence) {
  PyObject* object = sequence->object.get();
  return trace_ != nullptr && sequence->is_sequence() && !sequence->is_virtual() &&
         !sequence->is_complete() && !is_within_transform() && Py_SIZE(object) > 0 &&
         is_graph_tensor(PySequence_Fast_GET_ITEM(object, 0)) &&
         junction_.history.count_lengths(sequence->route, Py_SIZE(object)) >
             limits::kLengthsToGuard;
}

void Interpreter::add_cycle(const Loop& loop) {
  const bool is_known = std::ranges::any_of(trace_->cycles, [&](const Loop& known) {
    return known.code == loop.code && known.head == loop.head;
  });
  if (!is_known && trace_->has_cycles) trace_->cycles.push_back(loop);
}

void Interpreter::make_loop_a_cycle() {
  const auto frame = std::ranges::find(frames_.rbegin(), frames_.rend(), false, &Frame::hidden);
  if (trace_ == nullptr || frame == frames_.rend() || is_within_transform() ||
      frame->code->instructions[frame->next_instruction].op != Op::JumpIfExhausted)
    return;
  if (const auto loop = loop_around(*frame->code, frame->next_instruction)) add_cycle(*loop);
}

// Before the jump is made.
void Interpreter::note_jump(const Instruction& instruction, bool is_taken) {
  Frame& frame = frames_.back();
  const int32_t position = frame.next_instruction - 1;
  const bool turns = is_taken && instruction.argument <= position;
  frame.turns += turns ? 1 : 0;
  if (frame.hidden) return;
  const bool tests_number =
      std::exchange(varying_tests_, recording.varying_tests) != recording.varying_tests &&
      (instruction.op == Op::JumpIfTrue || instruction.op == Op::JumpIfFalse);
  if (trace_ == nullptr || is_within_transform()) return;
  const bool is_long = turns && frame.turns >= limits::kTurnsBeforeCycle &&
                       (recording.graph().size() > limits::kNodesBeforeCycle ||
                        (tensor_calls_ > 0 && instructions_ > limits::kInstructionsBeforeCycle));
  if (is_long || (tests_number && frame.is_users)) {
    const std::optional<Loop> loop = loop_around(*frame.code, position);
    // A test counts if it decides whether the loop goes on.
    if (loop && (is_long || position == loop->end || instruction.argument > loop->end))
      add_cycle(*loop);
  }
  // A generator's turn has its work before a `yield`, and so in an earlier frame.
  const size_t calls_before = frame.code->is_generator ? 0 : frame.tensor_calls;
  if (!turns) return;
  frame.tensor_calls = tensor_calls_;
  if (calls_before == tensor_calls_) return;
  // A real call in each turn closes the cycle by itself.
  const bool is_cycle = std::ranges::any_of(trace_->cycles, [&](const Loop& loop) {
    return loop.code == frame.code && loop.head == instruction.argument;
  });
  ends_turn_ = is_cycle && (std::exchange(has_turned_, true) || !junction_.snapshot.awaits_result ||
                            is_exported());
}

bool Interpreter::is_in_cycle(const Frame& frame) const {
  return trace_ != nullptr && std::ranges::any_of(trace_->cycles, [&](const Loop& loop) {
           return loop.code == frame.code && loop.head <= frame.next_instruction &&
                  frame.next_instruction <= loop.end + 1;
         });
}

bool Interpreter::is_in_cycle() const {
  return std::ranges::any_of(frames_, [&](const Frame& frame) { return is_in_cycle(frame); });
}

void Interpreter::build_what_cycles_fill(Serializer& serializer) {
  std::unordered_set<const Value*> seen;
  bool collects = false;
  for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
    // A built-in such as `list` collects what a generator's loop gives.
    const bool is_cycle = is_in_cycle(*frame);
    collects = is_cycle ? frame->code->is_generator : collects && frame->hidden;
    if (!is_cycle && !collects) continue;
    for (const Val& slot : std::span(frame->slots).subspan(kFrameHeader))
      build_containers(slot, serializer, seen);
  }
}

}  // namespace firesteel
