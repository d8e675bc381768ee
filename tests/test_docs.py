"""The manual says what the product does."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cli import harness
from harness.records import plan
from harness.records.codec import field_names
from harness.records.rows import Row
from harness.report.table import COLUMNS
from harness.verify import checklist
from harness.verify.results import NAMES
from support import HARNESS, ROOT

PAGES = {path.name: path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def text(*names):
    return "\n".join(PAGES[name].read_text() for name in names)


def blocks(language, *names):
    return re.findall(rf"^```{language}\n(.*?)^```", text(*names), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", ["first-run.md", "exec.md"])
def test_the_commands_that_a_page_shows_work_in_a_new_folder(shop, name):
    shutil.rmtree(shop.root)
    shop.root.mkdir()
    env = shop.env | {"PATH": f"{Path(HARNESS).parent}:{shop.env['PATH']}"}
    for language, program in (("sh", ["sh", "-e"]), ("python", [sys.executable])):
        for block in blocks(language, name):
            subprocess.run([*program, "-c", block], cwd=shop.root, env=env, check=True)
    assert list(shop.root.glob("reports/*/report.html"))


def test_the_commands_that_need_a_paid_model_at_least_parse():
    shown = re.findall(r"^\$ harness (.*)", "".join(blocks("console", *PAGES)), re.MULTILINE)
    assert len(shown) > 5
    for name, *arguments in map(shlex.split, shown):
        assert harness.commands[name].make_context(name, arguments).params


def test_the_checklist_is_the_same_in_the_code_and_the_docs():
    numbered = [(str(number), name) for number, name in enumerate(NAMES, 1)]
    assert re.findall(r"^(\d+)\. (\w+):", checklist.__doc__, re.MULTILINE) == numbered
    assert re.findall(r"^\| (\d+) \| `(\w+)`", text("trust.md"), re.MULTILINE) == numbered


def test_every_plan_key_row_field_and_column_is_documented():
    def named(*pages):
        return set(
            re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", text(*pages).replace("```", "`"))))
        )

    tables = [kind for kind in vars(plan).values() if hasattr(kind, "__attrs_attrs__")]
    assert {key for kind in tables for key in field_names(kind)} <= named(*PAGES)
    assert set(field_names(Row)) <= named("formats.md")
    assert set(COLUMNS) <= named("reports.md")


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES.values():
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]
