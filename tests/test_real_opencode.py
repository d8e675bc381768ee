"""The real opencode and mini-swe-agent, against a scripted model on loopback."""

import re
import shutil
import socketserver
import threading

import pytest
import tomlkit
from aiohttp import web
from attrs import evolve

from harness.gateway.scripted import ToolCall
from scripts import OPENCODE, everything, on, reader
from support import CASE, PLAN, ROOT, cases, lacking, program, real_cli

FILES = {"plain.txt": "a\n\nb \n", "windows.txt": "\ufeffa\r\nb", "empty": "", "é x.txt": "1: é\n"}


def test_reads_usage_and_context_are_on_record(shop, serve):
    program("bwrap")
    files = [{"path": path, "content": text} for path, text in FILES.items()]
    shop.corpus(cases(2, files=files))
    model = serve(reader())
    checks = {"reads": "required", "context": "first-call"}
    keys = on(OPENCODE, model, isolation="bubblewrap", settings={"reasoning_effort": "high"})
    shop.plan(checks=checks, limits={"tokens": 500_000}, **keys)
    shop.run()
    for row in shop.rows():
        assert (row["verdict"], row["context_differs"]) == ("correct", [])
        assert {(read["read"], read["sent"]) for read in row["reads"].values()} == {
            ("confirmed", True)
        }
        assert row["reported"]["input"] == row["usage"]["input_tokens"]
    assert len(model.asked) == 4
    assert shop.report()["spent"]["tokens"] == model.counted
    first = model.asked[0]
    assert set(first.tools) == {"bash", "edit", "read", "write"}
    assert (first.body["max_tokens"], first.body["reasoning_effort"]) == (16_000, "high")
    assert shop.lock()["arms"]["default"]["runtime_version"] == "1.19.5"


def test_a_file_that_is_cut_is_not_confirmed(shop, serve):
    text = "".join(f"line {number}\n" for number in range(3000))
    shop.corpus([CASE | {"files": [{"path": path, "content": text} for path in "ab"]}])

    def script(asked):
        calls = [asked.read("a"), asked.run("cat b")]
        return asked.say(calls=calls) if asked.turn == 1 else asked.say("8080")

    shop.plan(**on(OPENCODE, serve(script)))
    shop.run()
    reads = shop.rows()[0]["reads"]
    assert (reads["a"]["read"], reads["a"]["sent"]) == ("partial", False)
    assert (reads["b"]["read"], reads["b"]["sent"]) == ("none", False)


def test_it_loads_nothing_of_the_users_or_the_rooms_and_tries_no_other_host(shop, serve):
    attempts = []

    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            attempts.append(self.rfile.readline())

    def script(asked):
        calls = [ToolCall("skill", {"name": "a"}), ToolCall("grep", {"pattern": "PORT"})]
        return asked.say(calls=calls) if asked.turn == 1 else asked.say("8080")

    own = shop.home / ".config/opencode/AGENTS.md"
    own.parent.mkdir(parents=True)
    own.write_text("My own private instructions about a platypus.")
    given = {
        "opencode.json": '{"instructions": ["extra.md"]}',
        "extra.md": "An echidna.",
        ".opencode/skills/a/SKILL.md": "---\nname: a\ndescription: b\n---\nA dunnart.",
        ".opencode/skills/a/helper.sh": "",
    }
    shop.corpus([CASE | {"files": [{"path": p, "content": text} for p, text in given.items()]}])
    model = serve(script)
    with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        env = {"HTTPS_PROXY": address, "HTTP_PROXY": address, "NO_PROXY": "127.0.0.1"}
        shop.plan(**on(OPENCODE, model, env=env, settings={"tools": ["read", "grep"]}))
        shop.run()
        proxy.shutdown()
    sent = everything(model.asked[-1])
    assert all(text in sent for text in ("A dunnart.", "helper.sh"))
    assert not re.search("platypus|echidna|customize-opencode", sent)
    assert attempts == []


def failing(status, **error):
    return lambda _: web.json_response({"error": error}, status=status)


@pytest.mark.parametrize(
    ("script", "limits", "cause"),
    [
        (failing(401, message="Incorrect API key provided"), {}, "account"),
        (failing(400, message="too long", code="context_length_exceeded"), {}, "context_full"),
        (lambda asked: evolve(asked.say("80"), capped=True), {}, "output"),
        (lambda asked: asked.say(calls=[asked.run("ls")]), {"requests_per_call": 2}, "requests"),
    ],
)
def test_each_ending_has_its_cause(shop, serve, script, limits, cause):
    model = serve(script)
    shop.plan(limits=limits, **on(OPENCODE, model))
    shop.run(expect=None)
    assert (shop.rows()[0]["cause"], len(model.asked)) == (cause, 2 if limits else 1)


@pytest.mark.soak
def test_mini_swe_agent_runs_as_the_manual_shows(shop, serve):
    program("bwrap")
    real_cli(OPENCODE)  # for its check that loopback is the whole network
    wheels = ROOT / ".tools/mini-swe-agent-2.4.6"
    if not (wheels / "requirements.txt").exists():
        lacking("mini-swe-agent, from `make clis`")
    manual = (ROOT / "docs/adapters.md").read_text()
    (block,) = (b for b in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL) if "mini" in b)
    fix = "echo 'PORT = 80' > app/config.py"

    def script(asked):
        command = fix if asked.turn == 1 else "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        return asked.say("I will act.", [asked.run(command)])

    model = serve(script)
    grader = {"command": ["grep", "-qx", "PORT = 80", "app/config.py"]}
    shop.corpus([CASE | {"question": "Set the 'port' to $80.", "expected": {"grader": grader}}])
    stated = tomlkit.parse(block).unwrap()
    shop.plan(**stated, provider=model.provider, limits={"seconds_per_call": 200})
    shop.cli("build", PLAN, "--yes", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)})
    shop.run()
    (row,) = shop.rows()
    assert (row["verdict"], row["usage"]["output_tokens"] > 0) == ("correct", True)
    assert "Set the 'port' to $80." in everything(model.asked[0])
    assert any(pin["role"] == "environment" and pin["sha256"] for pin in shop.lock()["pins"])
    shutil.rmtree(shop.home / ".cache")
