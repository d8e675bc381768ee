"""The manual says what the product does."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

import pytest
from attrs import evolve

from harness.cli import harness
from harness.records import plan
from harness.records.codec import field_names
from harness.records.rows import Cause, Request, Row
from harness.report.table import COLUMNS
from harness.verify import checklist
from harness.verify.results import NAMES
from scripts import CLAUDE, CODEX
from support import HARNESS, PROVIDER_KEY, ROOT, real_cli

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
    for name, *arguments in (shlex.split(line, comments=True) for line in shown):
        command = harness.commands[name]
        if name == "import":
            command = command.commands[arguments.pop(0)]
        assert command.make_context(name, arguments).params


def host_of(shown):
    return urlsplit(tomllib.loads(shown)["provider"]["url"]).hostname


@pytest.mark.parametrize("shown", blocks("toml", "providers.md"), ids=host_of)
def test_each_providers_table_runs_with_only_its_host_replaced(shop, serve, shown):
    runtime, provider = map(tomllib.loads(shown).get, ("runtime", "provider"))
    name = runtime.get("served_as", [runtime["model"]])[0]
    model = serve(lambda asked: evolve(asked.say("8080"), model=name))
    path = urlsplit(provider["url"]).path
    cli = {"codex": CODEX, "claude": CLAUDE}.get(runtime["adapter"])
    shop.env[provider.get("key_env", "UNUSED")] = PROVIDER_KEY
    shop.plan(
        runtime=runtime | {"executable": cli and real_cli(cli)},
        provider=provider | {"url": model.url + path},
    )
    shop.run()
    request = model.asked[0].request
    assert (shop.rows()[0]["verdict"], request.path.startswith(path)) == ("correct", True)
    assert (PROVIDER_KEY in str(request.headers)) == ("key_env" in provider)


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
    assert {*field_names(Row), *field_names(Request)} <= named("formats.md")
    assert set(get_args(Cause)) <= named("studies.md")
    assert set(COLUMNS) <= named("reports.md")


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES.values():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]
