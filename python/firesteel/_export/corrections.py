"""What torch.export leaves wrong in a program."""

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram


def _refuse_sizes_of_one(program: ExportedProgram, conditions: list[Any]) -> None:
    """torch reasons as if a size were at least 2, and then lets 0 and 1 pass."""
    graph, expressions = program.graph, [each.node.expr for each in conditions]
    inputs = graph.find_nodes(op="placeholder")
    done: set[Any] = set()
    with graph.inserting_before(inputs[-1].next) if inputs else graph.inserting_before():
        for node in inputs:
            value = node.meta.get("val")
            for dim, size in enumerate(value.shape if isinstance(value, Tensor) else ()):
                if not isinstance(size, torch.SymInt) or (symbol := size.node.expr) in done:
                    continue
                done.add(symbol)
                own = [each for each in expressions if each.free_symbols & symbol.free_symbols]
                if not own:
                    continue
                hints = {
                    each: size.node.shape_env.backed_var_to_val[each]
                    for e in own
                    for each in e.free_symbols
                }
                least = 1 if all(each.subs(symbol, 1).subs(hints) for each in own) else 2
                read = graph.call_function(torch.ops.aten.sym_size.int, (node, dim))
                holds = graph.call_function(operator.ge, (read, least))
                message = f"{node.name}.size({dim}) has to be at least {least}"
                check = graph.call_function(torch.ops.aten._assert_scalar.default, (holds, message))
                read.meta["val"], holds.meta["val"], check.meta["val"] = size, size >= least, None


def _tidy_loops(program: ExportedProgram) -> None:
    """Drops an unused index. Spells out `sym_sum`, which `torch.export.save` does not know."""
    for name, module in program.graph_module.named_modules():
        if "scan" not in name or not isinstance(module, fx.GraphModule):
            continue
        items = module.graph.find_nodes(op="call_function", target=torch.ops.aten.item.default)
        module.graph.eliminate_dead_code()
        for item in set(items) - set(module.graph.nodes):
            program.range_constraints.pop(item.meta["val"].node.expr, None)
        for node in module.graph.find_nodes(op="call_function", target=torch.sym_sum):
            total, *terms = node.args[0]
            for term in terms:
                values = [
                    each.meta["val"] if isinstance(each, fx.Node) else each
                    for each in (total, term)
                ]
                with module.graph.inserting_before(node):
                    total = module.graph.call_function(operator.add, (total, term))
                total.meta = node.meta | {"val": values[0] + values[1]}
            node.replace_all_uses_with(total)
            module.graph.erase_node(node)
        module.recompile()


def correct(program: ExportedProgram, conditions: list[Any]) -> None:
    """`conditions` are those on sizes that the program's Python has relied on."""
    count = len(program.graph.nodes)
    _refuse_sizes_of_one(program, conditions)
    if len(program.graph.nodes) > count:
        program.graph_module.recompile()
    _tidy_loops(program)
