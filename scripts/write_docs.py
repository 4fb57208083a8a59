"""Rewrite the pages of docs/ that come from the code. Each has its module in scripts/pages/."""

import runpy
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent


def pages() -> dict[Path, Path]:
    """The module of each generated page."""
    modules = sorted((SCRIPTS / "pages").glob("*.py"))
    return {SCRIPTS.parent / "docs" / f"{module.stem}.md": module for module in modules}


def text_from(module: Path) -> str:
    return str(runpy.run_path(str(module))["text"]())


if __name__ == "__main__":
    for page, module in pages().items():
        page.write_text(text_from(module))
