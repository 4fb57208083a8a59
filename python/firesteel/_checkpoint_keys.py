"""Loads what torch.compile's wrappers have saved, whose keys have `_orig_mod.` in them."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

_WRAPPER = "_orig_mod"


def _own_key(module: Any, key: str) -> str:
    """Without the wrappers that the module does not have."""
    kept = []
    for name in key.split("."):
        children = module._modules if isinstance(module, nn.Module) else {}
        if name != _WRAPPER or name in children:
            kept.append(name)
            module = children.get(name)
    return ".".join(kept)


def taking_torch_compile_keys(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def renaming(
        module: Any, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> Any:
        # The dict is `load_state_dict`'s own copy, from which it also serves the submodules.
        for key in [key for key in state_dict if key.startswith(prefix) and _WRAPPER in key]:
            if (own := prefix + _own_key(module, key.removeprefix(prefix))) not in state_dict:
                state_dict[own] = state_dict.pop(key)
        return load(module, state_dict, prefix, *args, **kwargs)

    return renaming
