"""What a user can do about each reason. The first row that matches decides."""

import re

_HINTS = {
    # Fallbacks.
    "internal error": "The results are still eager's. Please report this as a bug in firesteel.",
    "__build_class__|namedtuple|no longer exists": "Make the class once, outside the compiled "
    "function.",
    "too many different paths": "Something that the code reads differs on every call. Pass it as a "
    "tensor, or move its use out of the compiled function.",
    "too large|too long|numbers of times": "Compile the body of the loop, in place of the function "
    "around it.",
    "torch.library has replaced": "firesteel's kernels would bypass it. Register it as an op of "
    "its own.",
    "(called|runs) under": "Call the compiled function outside that context.",
    # Calls, by what is called.
    r"^(print|_?io\.|_?warnings\.|logging\.|\w*(IOWrapper|Writer|StringIO)\.)": "Print or log "
    "outside the compiled function, or only on some steps.",
    r"^torch\.\S*\.(backward|grad) ": "Nothing to do: the backward that it starts is compiled.",
    r"^(torch\S*Function\.|_FunctionBase\.)?apply ": "A custom autograd function runs eagerly. "
    "Written as plain ops, it would be differentiated and fused.",
    r"^torch\.utils\.checkpoint": "What is checkpointed runs eagerly. Without it, cheap values are "
    "still recomputed in backward.",
    r"^(numpy\.)?random\b|^Random": "Draw from torch, or draw outside and pass the number in.",
    "numpy|ufunc|ndarray|gives an array": "Use torch's ops in place of NumPy's.",
    r"^time\.": "Take the time outside the compiled function.",
    # Calls, by why.
    "marked to run": "Remove the graph_break() or the disable mark if it is no longer needed.",
    "quicker as ordinary": "Move its work on Python data into a function of its own, so that the "
    "tensor work around it is compiled.",
    "keeps growing": "Move the loop into a function of its own, or give the container to a "
    "built-in such as sum or torch.stack.",
    "whose kernel is Python": "Its kernel runs eagerly. Written as plain ops, it would be fused.",
    "large or grows": "Nothing to do: the built-in is quicker than guards on each element.",
    "forbidden": "Remove the call, or its forbid_in_graph mark.",
    "misses its cache|yet to import": "Nothing to do: once it has been done, it is folded.",
    "inspects its frames": "Pass the values explicitly, in place of locals(), eval or the stack.",
    "nested too deeply": "Turn the recursion into a loop.",
    "hash of its own": "Use strings, numbers, tuples or enums as keys.",
    "graphs cannot hold": "Ops on tensor subclasses, and on nested and quantized tensors, run "
    "eagerly. Pass plain tensors where you can.",
    "is asynchronous": "A blocking collective would be a node of the graph.",
    "branches on": "Both sides are compiled. torch.where would keep them in one graph.",
    "reads values": "Keep the value in a tensor, or read it after the tensor work.",
    "decide (a|the) shape": "Use a mask or torch.where, which keep the shape fixed.",
    "may raise after": "Put the op before random draws and in-place writes. If it writes itself, "
    "use its out-of-place variant. In a long loop, compile the body in place of the loop.",
    "may raise for a number": "Pass the number as a tensor.",
    "it raised": "Nothing to do: the error is eager's own.",
    "it warns": "Do what torch's warning asks, and the op joins the graph.",
    "called directly|ends a graph": "This is cheap, but nothing fuses across it. Move it to the "
    "start or the end if it splits a hot chain.",
    "": "Move the call out of the compiled function. If it is a pure function of tensors, mark it "
    "with allow_in_graph; if its result never changes, with assume_constant_result.",
}


def hint_for(reason: str) -> str:
    return next(hint for pattern, hint in _HINTS.items() if re.search(pattern, reason))
