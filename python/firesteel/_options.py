from typing import NamedTuple


class Options(NamedTuple):
    """The keywords of `compile` that a compiled callable keeps."""

    fullgraph: bool = False
    dynamic: bool | None = None
    freeze: bool = False
