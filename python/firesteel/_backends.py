"""Hands graphs to a back end of torch.compile, as FX."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from firesteel._graphs import Graph, Node, Value
from firesteel._options import Options

Backend = Callable[[fx.GraphModule, list[Tensor]], Callable[..., Any]]
_NUMBERS = (int, float, complex, torch.SymInt, torch.SymFloat)


def _inductor(options: Options) -> Backend:
    from torch import _inductor

    # Otherwise it draws other random numbers than eager does.
    settings = {"fallback_random": True, "freezing": options.freeze}
    settings |= _inductor.list_mode_options(options.mode or "default")
    settings |= {name.replace("-", "_"): value for name, value in (options.options or {}).items()}
    return functools.partial(_inductor.compile, options=settings)


def _find(options: Options) -> Backend:
    backend: Any = options.backend
    if backend == "inductor":
        return _inductor(options)
    if isinstance(backend, str):
        from torch._dynamo import list_backends, lookup_backend

        if backend not in list_backends(exclude_tags=()):
            raise ValueError(
                f"firesteel.compile knows no backend {backend!r}; "
                "torch.compiler.list_backends() gives the names"
            )
        backend = lookup_backend(backend)
    keywords = {"mode": options.mode != "default" and options.mode, "options": options.options}
    return functools.partial(backend, **{name: value for name, value in keywords.items() if value})


def overload_of(node: Node) -> Any:
    return getattr(
        getattr(torch.ops.aten, node.op.removeprefix("aten::")), node.overload or "default"
    )


def call_of(node: Node, arguments: list[Any]) -> tuple[Any, list[Any], dict[str, Any]]:
    """The op, and its positional and keyword arguments from those in the order of its schema."""
    op = overload = overload_of(node)
    positional, keywords = [], {}
    for declared, recorded, argument in zip(
        op._schema.arguments, node.arguments, arguments, strict=True
    ):
        if not declared.kwarg_only:
            positional.append(argument)
        elif (
            argument is not recorded
            or isinstance(argument, Tensor)
            or argument != declared.default_value
        ):
            keywords[declared.name] = argument
        # Only some ops take a number for a tensor. The others have an overload for it.
        if isinstance(argument, _NUMBERS) and str(declared.type) == "Tensor":
            if not torch._C._should_allow_numbers_as_tensors(overload.overloadpacket.__name__):
                op = overload.overloadpacket
    return op, positional, keywords


class _Converter:
    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        self.nodes: dict[int, fx.Node] = {}

    def argument(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            return self.nodes[argument.id]
        if isinstance(argument, list):
            return [self.argument(item) for item in argument]
        if isinstance(argument, Tensor):
            name = f"constant_{len(self.constants)}"
            self.constants[name] = argument
            return self.graph.get_attr(name)
        return argument

    def add(self, node: Node) -> None:
        op, positional, keywords = call_of(node, self.argument(node.arguments))
        call = self.graph.call_function(op, tuple(positional), keywords)
        schema = overload_of(node)._schema
        is_single = len(schema.returns) == 1 and str(schema.returns[0].type) == "Tensor"
        for position, result in enumerate(node.results):
            if result is not None:
                self.nodes[result.id] = (
                    call
                    if is_single
                    else self.graph.call_function(operator.getitem, (call, position))
                )


def to_fx(graph: Graph) -> fx.GraphModule:
    converter = _Converter()
    for position, value in enumerate(graph.inputs):
        converter.nodes[value.id] = converter.graph.placeholder(f"input_{position}")
    for node in graph.nodes:
        converter.add(node)
    converter.graph.output(tuple(converter.argument(graph.outputs)))
    return fx.GraphModule(converter.constants, converter.graph)


def _compile_graph(
    backend: Backend, graph: Graph, phase: str, inputs: tuple[Tensor, ...], written: list[bool]
) -> Callable[..., Any]:
    module = to_fx(graph)
    module.meta["phase"] = phase
    # A back end may run the graph on its examples, and that must leave no trace.
    examples = [
        x.detach().clone() if is_written else x
        for x, is_written in zip(inputs, written, strict=True)
    ]
    devices = {x.device for x in inputs if x.device.type not in ("cpu", "meta")}
    kind = next((device.type for device in devices), "cpu")
    with torch.random.fork_rng(list(devices), device_type=kind):
        compiled = backend(module, examples)
    if not callable(compiled):
        raise TypeError(f"a back end must return a callable, got {type(compiled).__name__}")
    return compiled


def compiler_for(options: Options) -> Callable[..., Any]:
    return functools.partial(_compile_graph, _find(options))
