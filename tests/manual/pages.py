"""The manual's pages, and the examples on them."""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
WALKED = [
    "README.md",
    *(f"docs/{page}.md" for page in ("start", "researchers", "managers", "operators")),
]
"""The pages that are followed step by step, in this order."""
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        return [line for line in self.text.replace("\\\n", "").splitlines() if line[:1] not in "#"]


def _blocks(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield Block(str(page.relative_to(ROOT)), line, found[1], dedent(found[2]))


BLOCKS = [block for page in PAGES for block in _blocks(page)]


def written_in(language):
    return [block for block in BLOCKS if block.language == language]


def example(page, language, having=""):
    """The text of the one block that fits."""
    (found,) = (
        block.text
        for block in written_in(language)
        if block.page == f"docs/{page}.md" and having in block.text
    )
    return found
