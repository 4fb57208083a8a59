"""A compiled callable is stored as the original and its options, never with its traces.

Pickles name `restore`, so its module, its name and its reading of every earlier format must stay.
"""

import sys
from typing import Any

import firesteel
from firesteel._options import Options

_FORMAT = 1


def reduce(original: Any, options: Options) -> tuple[Any, ...]:
    return restore, (_FORMAT, original, options._asdict())


def reduce_function(compiled: Any) -> str | tuple[Any, ...]:
    # A decorated function has taken the original's name, and is stored by it as functions are.
    name: str = getattr(compiled, "__qualname__", "")
    holder: Any = sys.modules.get(getattr(compiled, "__module__", ""))
    for part in name.split("."):
        holder = getattr(holder, part, None)
    return name if holder is compiled else reduce(compiled._target, compiled._options)


def restore(version: int, original: Any, options: dict[str, Any]) -> Any:
    if version > _FORMAT:
        raise ValueError(
            f"this object was stored by a newer firesteel, in format {version}; "
            f"this one reads formats up to {_FORMAT}"
        )
    return firesteel.compile(original, **options)
