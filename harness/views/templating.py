"""Filling the templates. Every value is escaped for its file, unless it is marked as ready."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from harness.base.words import some
from harness.records.arms import agent_of
from harness.views import comparison_phrases, escaping, history, numbers, phrases

# Each after those that it imports.
_MODULES = (
    "dom",
    "data",
    "address",
    "filters",
    "grid",
    "outputs",
    "call",
    "trial",
    "teams",
    "main",
)
_AS_TEXT: dict[str, Callable[[str], str]] = {
    ".html": escaping.visible,
    ".svg": escaping.visible,
    ".md": escaping.as_markdown,
    ".tex": escaping.as_latex,
}


def filled(name: str, /, **facts: Any) -> str:
    return _templates(Path(name).suffix).get_template(f"{name}.jinja").render(facts)


@cache
def _templates(suffix: str) -> jinja2.Environment:
    as_text = _AS_TEXT[suffix]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.views"),
        autoescape=suffix in (".html", ".svg"),
        finalize=lambda value: value if isinstance(value, Markup) else as_text(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"phrases": phrases, "figures": numbers, "agent_of": agent_of}
    templates.globals |= {"compared": comparison_phrases, "history": history, "some": some}
    templates.globals |= {"style": Markup(_page_file("report.css")), "script": Markup(_script())}
    templates.filters["fenced"] = lambda *arguments: Markup(escaping.fenced(*arguments))
    templates.filters["middle_cut"] = escaping.middle_cut
    for word in (numbers.percent, numbers.span, numbers.amount, numbers.dollars, numbers.metric):
        templates.filters[word.__name__] = word
    return templates


def _page_file(name: str) -> str:
    return (Path(__file__).with_name("page") / name).read_text(encoding="utf-8")


def _script() -> str:
    """The modules as one, since a page that is opened from a file can import none."""
    joined = "".join(_page_file(f"{name}.js") for name in _MODULES)
    return re.sub(r"(?m)^import [^;]*;\n|^export ", "", joined)
