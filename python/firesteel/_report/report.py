"""What `explain` returns. Jinja, Graphviz and Rich are imported only to show it."""

import dataclasses
import html
import json
from typing import Any

from firesteel._report.findings import Findings


class Report(Findings):
    def to_json(self) -> str:
        return json.dumps({"format": 1, **dataclasses.asdict(self)})

    def to_html(self) -> str:
        """One page that needs nothing else."""
        from firesteel._report import page

        return page.render([self], self.name)

    def __repr__(self) -> str:
        from firesteel._report import terminal

        return terminal.to_text(self)

    def __rich__(self) -> Any:
        from firesteel._report import terminal

        return terminal.to_renderable(self)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 640px; border: 0"
        # Without this base, a link to a line would load the notebook into the frame.
        page = self.to_html().replace("<title>", '<base href="about:srcdoc"><title>', 1)
        return f'<iframe style="{style}" srcdoc="{html.escape(page)}"></iframe>'
