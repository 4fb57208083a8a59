class CaptureError(RuntimeError):
    """Code that had to be compiled, under `fullgraph` or `forbid_in_graph`, could not be."""

    __module__ = "firesteel"
