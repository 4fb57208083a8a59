"""`torch.compile(model, backend="firesteel")`: Dynamo captures, and firesteel runs its graphs."""

from collections.abc import Callable
from typing import Any

from torch import fx

from firesteel._compile import compile as compile_by_firesteel


def compile_graph(module: fx.GraphModule, _examples: object, **keywords: Any) -> Callable[..., Any]:
    # Until then, `forward` only generates the real one.
    getattr(module, "real_recompile", module.recompile)()
    return compile_by_firesteel(module.forward, **keywords)
