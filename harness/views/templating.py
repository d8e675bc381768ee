"""Filling the templates, which draw the charts and frame the page. Every value is escaped."""

import re
from functools import cache
from pathlib import Path
from textwrap import wrap

import jinja2
from markupsafe import Markup
from rich.cells import cell_len

from harness.views import numbers
from harness.views.blocks import SERIES, Chart
from harness.views.escaping import in_order, visible

# The page's scripts, each after those that it imports.
_MODULES = "dom data address search filters grid outputs markdown diff steps call trial teams main"


def page(title: str, body: str) -> str:
    """A whole page around `body`, which is HTML already."""
    return _environment().get_template("page.html.jinja").render(title=title, body=Markup(body))


def drawn(chart: Chart) -> str:
    return _environment().get_template(f"{chart.template}.jinja").render(chart=chart.data)


def page_file(name: str) -> str:
    return (Path(__file__).with_name("page") / name).read_text(encoding="utf-8")


@cache
def _environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.views"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # A page that is opened from a file can import no module, so they become one script.
    modules = "".join(page_file(f"{name}.js") for name in _MODULES.split())
    script = re.sub(r"(?m)^import [^;]*;\n|^export ", "", modules)
    style = "".join(page_file(f"{name}.css") for name in ("report", "decision", "trial"))
    templates.globals |= {"style": Markup(style), "script": Markup(script), "SERIES": SERIES}
    templates.filters["middle_cut"] = _middle_cut
    templates.filters["in_order"] = lambda text: Markup(in_order(text))
    # A script compares such a value with the run's own text, so no character of it may change.
    templates.filters["as_value"] = lambda text: Markup("".join(f"&#{ord(c)};" for c in text))
    templates.filters["wrapped"] = wrap
    for written in (numbers.percent, numbers.span, numbers.amount):
        templates.filters[written.__name__] = written
    return templates


def _middle_cut(text: str, most: int) -> str:
    """Both ends are kept, since labels often differ only in their last words."""
    if (width := cell_len(text)) <= most:
        return text
    # A Chinese or Japanese character is as wide as two others.
    half = max(most * len(text) // width // 2, 2)
    return f"{text[: half - 1]}…{text[-half:]}"
