// Every reason why compiled code stops: its name, its message, and what a user can do about it.
//
// Reports, warnings and errors take their words from here, and docs/reasons.md is generated from
// it. A name is in the report's JSON, so it never changes. The source names a row as
// `"bulk_data"_reason`, which does not compile if there is no such row.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace firesteel {

struct Reason {
  enum class Kind : uint8_t {
    Branch,  // A direct call whose result decides a jump.
    Direct,
    FillsCache,  // Residual, but it spares later calls, so fullgraph allows it.
    Tolerated,   // Residual, but a custom op or a pure built-in, so fullgraph allows it.
    Residual,
    Forbidden,
    Fallback,  // One whole call runs as ordinary Python.
    GivesUp,   // Nothing more is recorded.
    Warning,   // Of a residual call that a user would not expect.
  };
  std::string_view name;
  Kind kind;
  std::string_view message;  // Each word in braces is a blank, for a detail.
  std::string_view hint;
};

// As docs/reasons.md knows it.
const char* name_of(Reason::Kind kind);

// One occasion of a reason.
struct Stop {
  const Reason* reason = nullptr;
  std::string message;

  Stop() = default;
  // The details fill the blanks in order. Those for which the message has no blank are left out.
  explicit Stop(const Reason& reason, std::initializer_list<std::string_view> details = {});

  explicit operator bool() const { return reason != nullptr; }
};

namespace reasons {

using enum Reason::Kind;

// The hints that several rows share.
inline constexpr std::string_view kMoveTheCallOut =
    "Move the call out of the compiled function. If it is a pure function of tensors, mark it with "
    "allow_in_graph; if its result never changes, with assume_constant_result.";
inline constexpr std::string_view kCheap =
    "This is cheap, but nothing fuses across it. Move it to the start or the end if it splits a "
    "hot chain.";
inline constexpr std::string_view kUseTorch = "Use torch's ops in place of NumPy's.";
inline constexpr std::string_view kMakeTheClassOnce =
    "Make the class once, outside the compiled function.";
inline constexpr std::string_view kCompileTheBody =
    "Compile the body of the loop, in place of the function around it.";
inline constexpr std::string_view kUseAMask =
    "Use a mask or torch.where, which keep the shape fixed.";
inline constexpr std::string_view kOnlyOnce = "Nothing to do: once it has been done, it is folded.";
inline constexpr std::string_view kLeaveTheContext =
    "Call the compiled function outside that context.";
inline constexpr std::string_view kRegisterAnOp =
    "firesteel's kernels would bypass it. Register it as an op of its own.";
inline constexpr std::string_view kUseALoop = "Turn the recursion into a loop.";

inline constexpr Reason kTable[] = {
    // A tensor op that its graph cannot hold.
    {"branches_on_tensor", Branch, "it branches on the value of a tensor",
     "Both sides are compiled. torch.where would keep them in one graph."},
    {"reads_values", Direct, "{callee} ends a graph: it reads values out of a tensor",
     "Keep the value in a tensor, or read it after the tensor work."},
    {"data_decides_shape", Direct,
     "{callee} ends a graph: the data may decide the shape of its result", kUseAMask},
    {"number_decides_shape", Direct,
     "{callee} ends a graph: a number that changes may decide a shape", kUseAMask},
    {"count_changes", Direct, "{callee} ends a graph: the number of its results changes",
     "Nothing to do: a loop over them becomes a cycle."},
    {"may_raise_after_work", Direct,
     "{callee} ends a graph: it may raise after work that cannot be repeated",
     "Put the op before random draws and in-place writes. If it writes itself, use its "
     "out-of-place variant. In a long loop, compile the body in place of the loop."},
    {"may_raise_for_number", Direct,
     "{callee} ends a graph: it may raise for a number that changes",
     "Pass the number as a tensor."},
    {"op_raised", Direct, "{callee} ends a graph: it raised",
     "Nothing to do: the error is eager's own."},
    {"op_warns", Direct, "{callee} ends a graph: it warns",
     "Do what torch's warning asks, and the op joins the graph."},
    {"inputs_overlap", Direct, "{callee} ends a graph: it shares memory with another input",
     kCheap},
    {"no_aten_op", Direct, "{callee} ends a graph: it is no ATen op", kCheap},
    {"sets_requires_grad", Direct, "{callee} ends a graph: it sets requires_grad", kCheap},
    {"collective_needs_grad", Direct, "{callee} ends a graph: it takes a tensor that requires grad",
     kCheap},
    {"unsupported_result", Direct, "{callee} ends a graph: graphs cannot hold its result", kCheap},
    {"kept_by_policy", Direct, "{callee} ends a graph: a selective checkpoint keeps its result",
     kCheap},
    {"makes_tensor_unseen", Direct, "{callee} ends a graph: it makes a tensor unseen", kCheap},

    // Other calls that run none of the program's Python.
    {"ends_graph", Direct, "{callee} ends a graph", kCheap},
    {"direct_call", Direct, "{callee} is called directly", kCheap},
    {"numpy_error_state", Direct, "{callee} is called directly", kUseTorch},
    {"checkpoint", Direct, "{callee} is called directly, and what it checkpoints is compiled",
     "Nothing to do."},
    {"joins_custom_backward", Direct,
     "{callee} ends a graph: a custom autograd function has a backward that is compiled apart",
     "It is fused if it gives one new tensor, and its backward only computes."},
    {"bulk_data", Direct, "{callee} is called directly, on data that is large or grows",
     "Nothing to do: the built-in is quicker than guards on each element."},

    // Residual calls that fullgraph allows.
    {"misses_cache", FillsCache, "{callee} misses its cache", kOnlyOnce},
    {"first_import", FillsCache, "{callee} has yet to import {module}", kOnlyOnce},
    {"first_control_flow", FillsCache, "{callee} has yet to be checked by torch", kOnlyOnce},
    {"starts_backward", Tolerated, "{callee} starts a backward that its graph cannot hold",
     "Nothing to do: that backward is compiled by itself. docs/capture.md says when it joins the "
     "graph."},
    {"checkpoint_with_contexts", Tolerated, "{callee} has contexts that may see every op",
     "What is checkpointed selectively is compiled if its policy is a list, or only looks up the "
     "op. Under other contexts it runs eagerly."},
    {"custom_autograd_function", Tolerated, "{callee} is not captured",
     "A custom autograd function runs eagerly under a transform or a mode, and if it registers "
     "hooks on its context."},
    {"transform_ends_graph", Tolerated,
     "{callee} is not captured, because a graph would have to end within a transform",
     "Keep prints, reads of values, custom autograd functions and shapes that depend on data out "
     "of the transformed function, and give it few different sizes."},
    {"not_restated", Tolerated, "{callee} is called for real with these arguments",
     "docs/capture.md says which arrays, subclasses and branches join the graph."},
    {"python_op", Tolerated, "{callee} is the op {op}, whose kernel is Python",
     "Its kernel runs eagerly. Written as plain ops, it would be fused."},
    {"reaches_beyond_operands", Tolerated, "{callee} may run the program's code or read state",
     kMoveTheCallOut},

    // Calls that are not captured. interpreter/callees.cpp tells them apart.
    {"not_captured", Residual, "{callee} is not captured", kMoveTheCallOut},
    {"prints", Residual, "{callee} is not captured",
     "Print or log outside the compiled function, or only on some steps."},
    {"draws_in_python", Residual, "{callee} is not captured",
     "Draw from torch, or draw outside and pass the number in."},
    {"numpy", Residual, "{callee} is not captured", kUseTorch},
    {"reads_clock", Residual, "{callee} is not captured",
     "Take the time outside the compiled function."},
    {"makes_class", Residual, "{callee} is not captured", kMakeTheClassOnce},

    // Other residual calls.
    {"coroutine", Residual, "{callee} is not captured, because it is a coroutine", kMoveTheCallOut},
    {"unknown_instruction", Residual,
     "{callee} is not captured, because it uses the instruction {opcode}", kMoveTheCallOut},
    {"marked_disabled", Residual, "{callee} is marked to run as ordinary Python",
     "Remove the graph_break() or the disable mark if it is no longer needed."},
    {"inspects_frames", Residual, "{callee} inspects its frames",
     "Pass the values explicitly, in place of locals(), eval or the stack."},
    {"nested_too_deeply", Residual, "{callee} is nested too deeply", kUseALoop},
    {"quicker_in_python", Residual, "{callee} is quicker as ordinary Python",
     "Move its work on Python data into a function of its own, so that the tensor work around it "
     "is compiled."},
    {"growing_container", Residual, "{callee} loops over a container that keeps growing",
     "Move the loop into a function of its own, or give the container to a built-in such as sum or "
     "torch.stack."},
    {"key_with_own_hash", Residual, "{callee} has a key with a hash of its own",
     "Use strings, numbers, tuples or enums as keys."},
    {"gives_array", Residual, "{callee} gives an array", kUseTorch},
    {"unsupported_argument", Residual, "{callee} has an argument that graphs cannot hold",
     "torch's ops on NumPy arrays, and on nested, quantized and distributed tensors, run eagerly. "
     "Pass plain tensors where you can."},
    {"asynchronous_collective", Residual, "{callee} is asynchronous",
     "A blocking collective would be a node of the graph."},
    {"op_under_mode", Residual, "{callee} runs under {mode}", kLeaveTheContext},
    {"op_under_replaced_kernel", Residual,
     "{callee} runs under a kernel that torch.library has replaced", kRegisterAnOp},
    {"marked_forbidden", Forbidden, "{callee} is forbidden in compiled code",
     "Remove the call, or its forbid_in_graph mark."},

    // These follow "because".
    {"called_under_mode", Fallback, "it was called under {mode}", kLeaveTheContext},
    {"called_under_replaced_kernel", Fallback,
     "it was called under a kernel that torch.library has replaced", kRegisterAnOp},
    {"called_under_tracer", Fallback, "it was called under another tracer", kLeaveTheContext},
    {"stance_asks_for_eager", Fallback, "torch.compiler.set_stance asks for eager",
     kLeaveTheContext},
    {"out_of_memory", Fallback, "memory ran out",
     "Nothing to do: the next call is recorded if there is memory for it."},
    {"too_many_paths", GivesUp, "too many different paths start at one point",
     "Something that the code reads differs on every call. Pass it as a tensor, or move its use "
     "out of the compiled function."},
    {"short_lived_classes", GivesUp, "too many different paths start at one point",
     kMakeTheClassOnce},
    {"too_many_loop_counts", GivesUp,
     "this loop has run too many different numbers of times, and each is recorded by itself. "
     "Compile the body of the loop, in place of the function around it",
     kCompileTheBody},
    {"trace_too_large", GivesUp, "its trace has grown too large", kCompileTheBody},
    {"segment_too_long", GivesUp, "it runs for too long without leaving Python", kCompileTheBody},
    {"internal_error", GivesUp, "of an internal error: {error}",
     "The results are still eager's. Please report this as a bug in firesteel."},
    {"calls_too_deep", Warning, "its calls are nested too deeply", kUseALoop},
};

}  // namespace reasons

consteval const Reason& operator""_reason(const char* name, size_t size) {
  const Reason* row = reasons::kTable;
  while (row->name != std::string_view(name, size)) ++row;
  return *row;
}

}  // namespace firesteel
