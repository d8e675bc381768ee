"""The model of everything that people read. `renderers` turns it into each format.

Every string in a block is plain text, and may be an agent's. Only a renderer escapes it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Self

# How good a result is. Text with a tone is a headline.
Tone = Literal["good", "bad", "warn", "plain"]
# So many colours tell the arms apart.
SERIES = 12


class Badge(str):
    """The result of a check, which the page colours."""


class Keyed(str):
    """An arm's name, which the page marks with the colour of its `series` in the charts."""

    series: int

    def __new__(cls, name: str, series: int) -> Self:
        keyed = super().__new__(cls, name)
        keyed.series = series
        return keyed


class WithCommands(str):
    """A sentence of our own, in which backticks mark commands. It must hold no text of a run's."""


class Link(NamedTuple):
    """`page` is the path to follow from HTML, and `markdown` the one to follow from Markdown."""

    text: str
    page: str
    markdown: str


class Section(NamedTuple):
    """A heading and what stands under it. A whole document is one, and its `name` is an anchor."""

    title: str | Link
    blocks: Sequence["Block"]
    name: str = ""


class Text(NamedTuple):
    """A paragraph. A "description" is the user's own, and a "quiet" one is an aside.

    An "alert" qualifies the headline above it.
    """

    text: str
    style: Tone | Literal["description", "quiet", "alert"] | None = None


class Items(NamedTuple):
    """A list, with one line for each item."""

    items: Sequence[str]


class Facts(NamedTuple):
    """Names with their values. The layout is a hint for the page."""

    pairs: Sequence[tuple[str, str]]
    layout: Literal["terms", "tiles"] = "terms"


class Table(NamedTuple):
    """The first `labels` columns are text, and the others figures.

    A table that can stand alone has a `name` and a `title`: LaTeX's label and caption.
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[str | Link]]
    note: str = ""
    labels: int = 1
    name: str = ""
    title: str = ""

    @classmethod
    def of(cls, records: Iterable[Mapping[str, str]], note: str = "", labels: int = 1) -> "Table":
        """A table from records, each of which has a cell for every heading."""
        listed = list(records)
        headings = list(listed[0]) if listed else []
        return cls(headings, [list(record.values()) for record in listed], note, labels)

    def named(self, name: str, title: str) -> "Table":
        return self._replace(name=name, title=title)


class Chart(NamedTuple):
    """What a template draws from `data`. A format that cannot draw has `in_words` instead."""

    template: str
    data: object = None
    in_words: Sequence["Block"] = ()


class Code(NamedTuple):
    """Text whose lines are kept. The terminal marks each line of what a program printed."""

    text: str
    language: str = ""
    is_output: bool = False


class Details(NamedTuple):
    """A line with more under it, which the page folds away. Its `name` is an anchor."""

    summary: str
    blocks: Sequence["Block"] = ()
    name: str = ""


class Beside(NamedTuple):
    """Blocks with a chart beside them, which only the page draws, and a paragraph under that."""

    blocks: Sequence["Block"]
    chart: Chart
    under: Text


Block = Section | Text | Link | Items | Facts | Table | Chart | Code | Details | Beside


def without_empty(blocks: Iterable[Block]) -> Iterator[Block]:
    """Leaves out what has no content, so that whoever builds a block need not check for that."""
    for block in blocks:
        match block:
            case Section():
                if inner := list(without_empty(block.blocks)):
                    yield block._replace(blocks=inner)
            case Text(text="") | Items(items=[]) | Facts(pairs=[]) | Table(rows=[]):
                pass
            case _:
                yield block


def apart(blocks: Iterable[Block]) -> Iterator[Block]:
    """For a terminal: the blocks, with an empty line after each."""
    for block in without_empty(blocks):
        yield from (block, Details(""))
