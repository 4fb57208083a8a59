"""Stands in for torch.cuda.CUDAGraph. A capture runs nothing, and a replay keeps its addresses."""

import ctypes

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

LISTENER = ctypes.CFUNCTYPE(None, ctypes.c_int)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def harmless(tensor):
    """What a captured op gets has no values yet."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).detach().zero_()


class Capture(TorchDispatchMode):
    driver = None
    begun = replays = 0
    refused = ()  # Names of ops that end a capture in failure.

    def __init__(self, device, sharing):
        super().__init__()
        self.sharing, self.work, self.held = sharing, [], []
        self.listener = LISTENER(self.work.append)
        Capture.begun += 1
        self.__enter__()
        self.driver.stand_in_capture(self.listener)

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        keywords, name = keywords or {}, op._schema.name.removeprefix("aten::")
        if name in self.refused or torch.Tag.data_dependent_output in op.tags:
            raise RuntimeError(f"{name} is not permitted when stream is capturing")
        if op.is_view or name.startswith("empty") or name == "_unsafe_view":
            self.held.append(result := op(*arguments, **keywords))
            return result
        state = torch.get_rng_state()
        copies = {
            id(t): harmless(t) if t.dim() else t.clone().zero_()
            for t in tensors_in([arguments, keywords])
        }
        rest, named = tree_map_only(torch.Tensor, lambda t: copies[id(t)], (arguments, keywords))
        result = op(*rest, **named)
        torch.set_rng_state(state)
        if op._schema.is_mutable:
            self.work.append((op, arguments, keywords, None))
            return None if result is None else arguments[0]
        for each in tensors_in(result):
            each.fill_(torch.nan if each.is_floating_point() else 1)
        self.work.append(
            (op, arguments, keywords, tree_map_only(torch.Tensor, torch.detach, result))
        )
        return result

    def end(self):
        self.driver.stand_in_capture(None)
        self.__exit__(None, None, None)

    def replay(self):
        Capture.replays += 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for each in self.work:
                if isinstance(each, int):
                    assert self.driver.stand_in_launch_again(each) == 0
                    continue
                op, arguments, keywords, places = each
                for place, result in zip(
                    tensors_in(places), tensors_in(op(*arguments, **keywords))
                ):
                    place.copy_(result)
