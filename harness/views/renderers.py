"""Blocks as terminal text, Markdown, HTML and LaTeX. In each, a block's text stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent as indented
from typing import get_args
from urllib.parse import quote

from harness.base.words import printable, without_colours
from harness.views.blocks import (
    SERIES,
    Badge,
    Beside,
    Block,
    Chart,
    Code,
    Details,
    Facts,
    Items,
    Keyed,
    Link,
    Section,
    Table,
    Text,
    Tone,
    WithCommands,
    without_empty,
)
from harness.views.escaping import (
    fenced,
    for_html,
    for_latex,
    for_markdown,
    for_markdown_line,
    in_order,
)


def _plain(text: str | Link) -> str:
    return text.text if isinstance(text, Link) else text


# Terminal text


def as_terminal(blocks: Iterable[Block], indent: str = "") -> Iterator[str]:
    """The lines to print."""
    for block in without_empty(blocks):
        yield from _terminal_block(block, indent)


def _terminal_block(block: Block, indent: str) -> Iterable[str]:
    match block:
        case Section():
            title = indent + printable(_plain(block.title))
            return ["", title, *as_terminal(block.blocks, f"{indent}  ")]
        case Text() | Link():
            return _terminal_lines(block.text, indent)
        case Items():
            return [indent + printable(item) for item in block.items]
        case Facts():
            return _columns(block.pairs, indent)
        case Table():
            lines = _columns([block.headings, *block.rows], indent)
            return [*lines, *as_terminal([Text(block.note)], indent)]
        case Chart():
            return as_terminal(block.in_words, indent)
        case Code():
            return _terminal_lines(block.text, f"{indent}| " if block.is_output else indent)
        case Details():
            summary = _terminal_lines(block.summary, indent)
            return [*summary, *as_terminal(block.blocks, f"{indent}  ")]
        case Beside():
            return as_terminal([*block.blocks, block.under], indent)


def _terminal_lines(text: str, prefix: str) -> Iterator[str]:
    """Indented text keeps its lines and tabs, and loses its colours."""
    if not prefix:  # a second line at the margin could pass for one of ours
        yield printable(text)
        return
    for line in text.rstrip("\n").split("\n"):
        plain = without_colours(f"{prefix}{line}".rstrip(" ")).removesuffix("\r")
        yield "\t".join(map(printable, plain.split("\t")))


def _columns(rows: Sequence[Sequence[str | Link]], indent: str) -> list[str]:
    cells = [[printable(_plain(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


# Markdown


def as_markdown(document: Section) -> str:
    return _markdown_block(document, 1) + "\n"


def _markdown_blocks(blocks: Iterable[Block], level: int) -> list[str]:
    written = (_markdown_block(block, level) for block in without_empty(blocks))
    return [text for text in written if text]


def _markdown_block(block: Block, level: int) -> str:
    match block:
        case Section():
            heading = f"{'#' * level} {_markdown(block.title)}"
            return "\n\n".join([heading, *_markdown_blocks(block.blocks, level + 1)])
        case Text():
            is_headline = block.style in get_args(Tone)
            return f"**{_markdown(block.text)}**" if is_headline else _markdown(block.text)
        case Link():
            return _markdown(block)
        case Items():
            return "\n".join(f"- {_markdown(item)}" for item in block.items)
        case Facts():
            return "\n".join(f"- {_markdown(f'{name}: {value}')}" for name, value in block.pairs)
        case Table():
            note = _markdown_blocks([Text(block.note)], level)
            return "\n\n".join([_markdown_table(block), *note])
        case Chart():
            return "\n\n".join(_markdown_blocks(block.in_words, level))
        case Code():
            return fenced(block.text, block.language)
        case Details():
            inner = indented("\n\n".join(_markdown_blocks(block.blocks, level)), "  ")
            return f"- {_markdown(block.summary)}\n{inner}".rstrip()
        case Beside():
            return "\n\n".join(_markdown_blocks([*block.blocks, block.under], level))


def _markdown(text: str | Link) -> str:
    if isinstance(text, Link):
        return f"[{for_markdown(text.text)}]({quote(text.markdown)})"
    return str(text) if isinstance(text, WithCommands) else for_markdown_line(text)


def _markdown_table(table: Table) -> str:
    def cell(text: str | Link) -> str:
        return _markdown(text) if isinstance(text, Link) else for_markdown(text)

    lines = [f"| {' | '.join(map(cell, row))} |" for row in (table.headings, *table.rows)]
    figures = len(table.headings) - table.labels
    lines.insert(1, "|" + "---|" * table.labels + "--:|" * figures)
    return "\n".join(lines)


# HTML


def as_html(document: Section) -> str:
    """A whole page, with its style."""
    from harness.views import templating  # Jinja is slow to import

    return templating.page(_plain(document.title), _html_block(document, 1))


def _html_blocks(blocks: Iterable[Block], level: int) -> str:
    return "\n".join(_html_block(block, level) for block in without_empty(blocks))


def _html_block(block: Block, level: int) -> str:
    from harness.views import templating

    match block:
        case Section():
            title = _html(block.title)
            if level == 1:  # it may be the user's own sentence, in any language
                title = f"<bdi>{for_html(_plain(block.title))}</bdi>"
            heading = f"<h{level}>{title}</h{level}>"
            inner = _html_blocks(block.blocks, level + 1)
            return f"<section{_attribute('id', block.name)}>\n{heading}\n{inner}\n</section>"
        case Text():
            return _html_paragraph(block)
        case Link():
            return f"<p>{_html(block)}</p>"
        case Items():
            return f"<ul>{''.join(f'<li>{_html(item)}' for item in block.items)}</ul>"
        case Facts():
            pairs = (f"<div><dt>{_html(name)}<dd>{_html(text)}</div>" for name, text in block.pairs)
            return f'<dl class="{block.layout}">{"".join(pairs)}</dl>'
        case Table():
            return _html_table(block) + _html_blocks([Text(block.note, "quiet")], level)
        case Chart():
            return templating.drawn(block)
        case Code():
            return f"<pre>{for_html(block.text)}</pre>"
        case Details():
            inner = _html_blocks(block.blocks, level)
            summary = f"<summary>{_html(block.summary)}</summary>"
            return f"<details{_attribute('id', block.name)}>{summary}\n{inner}</details>"
        case Beside():
            left = _html_blocks(block.blocks, level)
            right = _html_blocks([block.chart, block.under], level)
            return f'<div class="beside"><div>{left}</div><div>{right}</div></div>'


def _html_paragraph(text: Text) -> str:
    if text.style == "description":
        return f'<p class="description" dir="auto">{for_html(text.text)}</p>'
    style = f"verdict {text.style}" if text.style in get_args(Tone) else text.style
    return f"<p{_attribute('class', style)}>{_html(text.text)}</p>"


def _html(text: str | Link) -> str:
    if isinstance(text, Link):
        return f'<a href="{quote(text.page, safe="/#")}">{_html(text.text)}</a>'
    if isinstance(text, Keyed):
        return f'<i class="key s{text.series % SERIES}"></i><bdi>{for_html(text)}</bdi>'
    escaped = in_order(text)
    if isinstance(text, Badge):
        return f'<span class="result {escaped.replace(" ", "_")}">{escaped}</span>'
    if isinstance(text, WithCommands):
        return re.sub("`([^`]+)`", r"<code>\1</code>", escaped)
    return escaped


def _attribute(name: str, value: str | None) -> str:
    return f' {name}="{for_html(value)}"' if value else ""


def _html_table(table: Table) -> str:
    def cell(tag: str, column: int, text: str | Link) -> str:
        style = ' class="text"' if column < table.labels else ""
        return f"<{tag}{style}>{_html(text)}"

    headings = "".join(cell("th", column, text) for column, text in enumerate(table.headings))
    opening = f'<div class="scroll" tabindex="0"><table{_attribute("class", table.name)}>'
    lines = [opening, f"<thead><tr>{headings}</thead>"]
    for first, *rest in table.rows:
        cells = "".join(cell("td", column, text) for column, text in enumerate(rest, 1))
        lines.append("<tr>" + cell('th scope="row"', 0, first) + cells)
    return "\n".join([*lines, "</table></div>"])


# LaTeX


def as_latex(blocks: Iterable[Block]) -> str:
    """A part of a document, which needs the packages booktabs and graphicx."""
    return "".join(map(_latex_block, without_empty(blocks)))


def _latex_block(block: Block) -> str:
    match block:
        case Section():
            return f"\\section*{{{for_latex(_plain(block.title))}}}\n{as_latex(block.blocks)}"
        case Text() | Link():
            return f"{for_latex(block.text)}\n\n"
        case Items():
            items = "".join(f"\\item {for_latex(item)}\n" for item in block.items)
            return f"\\begin{{itemize}}\n{items}\\end{{itemize}}\n"
        case Facts():
            return as_latex([Items([f"{name}: {value}" for name, value in block.pairs])])
        case Table():
            return _latex_table(block)
        case Chart():
            return as_latex(block.in_words)
        case Code():  # not as verbatim, which the text itself could end
            lines = map(for_latex, block.text.split("\n"))
            return "".join(f"\\texttt{{{line}}}\\par\n" for line in lines)
        case Details():
            return as_latex([Text(block.summary), *block.blocks])
        case Beside():
            return as_latex([*block.blocks, block.under])


def _latex_table(table: Table) -> str:
    def line(cells: Sequence[str | Link]) -> str:
        return " & ".join(for_latex(_plain(cell)) for cell in cells) + r" \\"

    columns = "l" * table.labels + "r" * (len(table.headings) - table.labels)
    label = re.sub(r"[^\w:.-]", "-", table.name)
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize",
        rf"\caption{{{for_latex(table.title)}. {for_latex(table.note)}}}",
        rf"\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        line(table.headings),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
