"""Makes `tests` this folder, even where another package of that name is installed.

The folders below have no `__init__.py`: `trace/` would then hide Python's own `trace`.
"""
