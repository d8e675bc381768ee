"""Every path in a plan or in a case may start with `~`."""

import pytest

from harness import Project
from repositories import Repository
from support import CASE, PLAN, PYTHON

CODEX = {"adapter": "codex", "executable": "~/bin/codex", "model": "m"}
SERVER = {"command": ["~/bin/agent"], "files": ["~/notes.md"]}


@pytest.fixture
def pins(shop, monkeypatch):
    """Freezes a plan whose project is the home folder, and gives the labels of its pins."""
    monkeypatch.setenv("HOME", str(shop.root))
    for name in ("notes.md", "corpus/given.md", "corpus/asked.md", "corpus/origin.md"):
        shop.write(name, "Some text.\n")

    def frozen(**plan):
        shop.plan(**plan)
        Project(shop.root).freeze(PLAN)
        found = (pin for pin in shop.lock()["pins"] if pin["sha256"])
        return {f"{pin['role']} {pin['name']}".strip() for pin in found}

    return frozen


def test_in_a_plan(shop, pins, authority):
    shop.write("bin/codex", "#!/bin/sh\necho codex-cli 0.155.0\n", executable=True)
    (shop.root / "bin/python").symlink_to(PYTHON)
    clock = authority()
    shop.write("roots.pem", (clock.folder / "root.pem").read_bytes())
    arm = {
        "files": {"AGENTS.md": "~/notes.md"},
        "tools": {"check": "~/bin/agent"},
        "mcp": {"notes": SERVER},
        "artifact": {"name": "x", "source": "~/notes.md"},
    }
    assert pins(
        corpus={"path": "~/corpus/cases.json"},
        runtime=CODEX,
        arms={"a": arm},
        pins={"files": {"notes": "~/notes.md"}, "packages": "~/bin/python"},
        timestamp={"url": clock.url, "roots": "~/roots.pem"},
    ) >= {
        *("corpus", "runtime codex", "file notes", "interpreter of the packages"),
        *("arm file AGENTS.md in a", "tool check in a", "artifact in a"),
        *("server notes in a", "server file 1 of notes in a"),
    }


def test_in_a_case(shop, pins):
    app = Repository(shop)
    app.commit({"app.py": ""})
    commit = app.case()["repo"]["commit"]
    app.path.rename(shop.root / "checkout")
    case = {
        "id": "a",
        "question_file": "~/corpus/asked.md",
        "origin": "~/corpus/origin.md",
        "files": [{"path": "given.md", "source": "~/corpus/given.md"}],
        "repo": {"path": "~/checkout", "commit": commit},
        "expected": {"grader": {"command": ["~/bin/agent"]}},
    }
    shop.corpus([case])
    sources = {f"source ~/corpus/{name}.md" for name in ("asked", "origin", "given")}
    assert pins(corpus="~/corpus/cases.json") >= {*sources, "repository checkout", "grader agent"}


def test_a_source_must_still_lie_in_the_corpus_folder(shop):
    shop.env["HOME"] = str(shop.root)
    shop.write("notes.md", "Private.\n")
    shop.corpus([CASE | {"files": [{"path": "a", "source": "~/notes.md"}]}])
    assert shop.problem() == "source-outside"


def test_for_an_earlier_run(shop, serve, pins):
    provider = serve(lambda asked: asked.say("ok")).provider
    shop.agent("ask(); answer('8080')")
    shop.plan(provider=provider, keep={"outputs": ["app/*"]})
    shop.run()
    shop.corpus([CASE | {"id": "other"}])
    donated = {"name": "x", "run": "~/runs/r1", "call": 1, "output": "app/config.py"}
    assert pins(
        run_id="r2",
        provider=provider,
        checks={"context": "~/runs/r1"},
        arms={"default": {"artifact": donated}},
    ) >= {"run with the golden contexts", "run behind arms.default.artifact"}


def test_in_the_arguments_of_a_runtime_a_server_and_a_grader(shop, pins):
    shop.write("bin/codex", "#!/bin/sh\necho codex-cli 0.155.0\n", executable=True)
    shop.corpus([CASE | {"expected": {"grader": {"command": ["sh", "~/notes.md"]}}}])
    pinned = pins(runtime={"args": ["~/notes.md"]})
    assert pinned >= {"grader argument notes.md", "argument 1 of external"}
    server = {"command": ["~/bin/agent", "~/notes.md"]}
    assert "argument 1 of server notes in a" in pins(
        runtime=CODEX, arms={"a": {"mcp": {"notes": server}}}
    )


def test_a_graders_file_that_has_gone_is_not_taken_for_another_grade(shop, monkeypatch):
    monkeypatch.setenv("HOME", str(shop.home))
    script = shop.home / "check.sh"
    script.write_text("exit 0\n")
    shop.corpus([CASE | {"expected": {"grader": {"command": ["sh", "~/check.sh"]}}}])
    shop.run()
    script.unlink()
    found = shop.check(regrade=True)
    assert (found.ok, found.checks[8].result) == (True, "not_checked")
