"""Export. One call is recorded, and torch.export then traces its segments, which have no Python."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def export(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> "ExportedProgram":
    """Return what `model(*args, **kwargs)` computes, for `torch.export.save`, ONNX or AOTInductor.

    The call runs once, on copies of the inputs and the buffers. `dynamic_shapes` is as in
    `torch.export.export`. What a program cannot hold raises `CaptureError`, with the line.
    """
    from firesteel._export.program import export_program

    if not callable(model):
        raise TypeError(
            f"firesteel.export expects a module or a function, got {type(model).__name__}"
        )
    if not isinstance(args, tuple):
        raise TypeError(f"firesteel.export expects a tuple for 'args', got {type(args).__name__}")
    return export_program(model, args, kwargs or {}, dynamic_shapes)
