"""The environment variables. They are read when the first callable is compiled."""

import functools
import os

from firesteel import _cuda, _native


def is_disabled() -> bool:
    return os.environ.get("FIRESTEEL_DISABLE", "0").lower() not in ("", "0", "false")


@functools.cache
def apply() -> None:
    """Raises ValueError, with one line, for a setting that cannot be used."""
    _cuda.default_tier()
    _cuda.prepare()
    if topics := os.environ.get("FIRESTEEL_LOG", "").replace(",", " ").split():
        from firesteel._report import logs

        logs.switch_on(topics)
    if folder := os.environ.get("FIRESTEEL_DUMP"):
        import tempfile

        try:
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise ValueError(
                f"FIRESTEEL_DUMP: cannot write in {folder}: {error.strerror}"
            ) from None
        _native.dump_into(os.fsencode(os.path.abspath(folder)))
