"""The four renderers of blocks: each shows every kind of block, and keeps its text as text."""

import re
from html.parser import HTMLParser

import pytest

from harness.views.blocks import (
    Badge,
    Chart,
    Code,
    Details,
    Facts,
    Items,
    Link,
    Section,
    Table,
    Text,
    WithCommands,
)
from harness.views.renderers import as_html, as_latex, as_markdown, as_terminal

HOSTILE = "</pre><b id=x>&amp; [a](b) *c* | ``` \\input{x} % \x1b]0;t\x07 \u202e\n# line"
RENDERERS = {
    "terminal": lambda document: "\n".join(as_terminal([document])),
    "markdown": as_markdown,
    "html": as_html,
    "latex": lambda document: as_latex([document]),
}


def document(text):
    """Every place in which a block holds text. `text` gives each its words, by the place's name."""
    table = Table([text("heading"), "b"], [[text("cell"), Badge(text("badge"))]], text("note"))
    blocks = [
        Text(text("headline"), "good"),
        Text(text("paragraph")),
        Link(text("link"), text("page"), text("markdown")),
        Items([text("item")]),
        Facts([(text("name"), text("value"))]),
        table.named(text("label"), text("caption")),
        Details(text("summary"), [Text(text("detail"))]),
        Code(text("code"), is_output=True),
    ]
    return Section(text("title"), [Section(text("section"), blocks, text("anchor"))])


PLAIN, ATTACKED = document(lambda place: f"the{place}"), document(lambda _: HOSTILE)


@pytest.mark.parametrize("render", RENDERERS.values(), ids=RENDERERS)
def test_every_format_has_the_text_of_every_block(render):
    places = "title section headline paragraph link item name value heading cell badge note summary"
    wanted = {*places.split(), "detail", "code"}
    assert wanted <= set(re.findall(r"\bthe(\w+)", render(PLAIN)))


@pytest.mark.parametrize("render", RENDERERS.values(), ids=RENDERERS)
def test_no_format_passes_on_a_control_character(render):
    assert not re.search("[\x1b\x07\u202e]", render(ATTACKED))


@pytest.mark.parametrize("render", RENDERERS.values(), ids=RENDERERS)
def test_a_section_with_no_content_is_left_out(render):
    empty = Section("Unwanted", [Text(""), Items([]), Facts([]), Table.of([], "Unwanted")])
    assert "Unwanted" not in render(Section("Title", [Text("Kept"), empty]))


def test_text_adds_no_element_to_a_page():
    def elements(page):
        found, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes: found.append((tag, len(attributes)))
        parser.feed(page)
        return found

    assert elements(as_html(ATTACKED)) == elements(as_html(PLAIN))


def test_text_adds_no_markup_to_markdown():
    def markup(text):
        before_the_code = re.split("^```", text, flags=re.MULTILINE)[0]
        return re.findall(r"^#+|[<>\[\]*|`]", re.sub(r"\\.", "", before_the_code), re.MULTILINE)

    attacked = as_markdown(ATTACKED)
    assert markup(attacked) == markup(as_markdown(PLAIN))
    assert attacked.endswith("# line\n````\n")


@pytest.mark.parametrize(
    ("text", "line"),
    [("## a", r"\## a"), ("---", r"\---"), ("12. a", r"12\. a"), ("1.5 s", "1.5 s")],
)
def test_a_paragraph_of_markdown_opens_no_other_block(text, line):
    assert as_markdown(Section("T", [Text(text)])) == f"# T\n\n{line}\n"


def test_text_adds_no_command_to_latex():
    def commands(text):
        return [name for name in re.findall(r"\\([a-z]+)", text) if not name.startswith("text")]

    one_line = document(lambda _: HOSTILE.replace("\n", " "))
    assert commands(as_latex([one_line])) == commands(as_latex([PLAIN]))


def test_no_line_of_a_runs_text_starts_at_the_terminals_margin():
    lines = as_terminal([Text("a\nb"), Section("c\nd", [Code("e\n\x1b[31m\tf", is_output=True)])])
    assert list(lines) == [r"a\nb", "", r"c\nd", "  | e", "  | \tf"]


def test_only_our_own_sentences_mark_commands():
    both = Section("T", [Text(WithCommands("Use `ours`.")), Text("Use `theirs`.")])
    assert re.findall(r"(?<!\\)`(\w+)`", as_markdown(both)) == ["ours"]
    assert re.findall("<code>(.*?)</code>", as_html(both)) == ["ours"]


def test_a_chart_is_drawn_on_the_page_and_put_in_words_elsewhere():
    chart = Chart("contents.html", [("a.webp", "A picture")], [Text("In words")])
    for name, render in RENDERERS.items():
        shown = render(Section("T", [chart]))
        assert ("a.webp" in shown, "In words" in shown) == (name == "html", name != "html")
