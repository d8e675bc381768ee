"""Each refusal and warning of freeze, by its code. Every row breaks one thing in a sound plan."""

from pathlib import Path

import pytest
import tomlkit
from attrs import evolve

from harness.approval.locking import pin_valid_plan
from harness.base.errors import InputError
from harness.integrity.layout import Layout
from harness.pins.checks import cases as case_checks
from harness.pins.checks import plan_warnings, warnings_of
from harness.pins.collecting import PinSet
from harness.plans.checks import refuse_malformed
from harness.plans.corpus import checked_cases
from harness.plans.features.live import LiveContainers
from harness.plans.plan_file import load_plan, parse_plan
from harness.records.lock import Environment, Start
from harness.records.tasks import Live
from support import CASE, DEFAULTS, PLAN, cases, merged, program

STUDY = {"kind": "study"}
TEAM = STUDY | {"mode": "team", "team": {"size": 2}}
URL = {"url": "http://127.0.0.1:9/v1"}
COMMAND = {"adapter": "command"}
CHAT = {"adapter": "chat", "executable": None, "model": "m"}
CODEX = {"adapter": "codex", "executable": "../bin/codex", "model": "m"}
CLAUDE = {"adapter": "claude", "executable": "../bin/claude", "model": "m"}
CONTAINER = {"isolation": "container", "image": "i"}
SERVER = {"command": ["../bin/agent"]}
JUDGE = {"model": "m", "rubric": "r", "provider": URL}
TWO_ARMS = {"a": {}, "b": {"instructions": "Think."}}
A_AND_B = {"control": "a", "treatment": "b"}
TRUE = {"command": ["true"]}
GUIDE = "../guide.md"


def arm(**keys):
    return {"arms": {"a": keys}}


def environment(runtime=None, **keys):
    return {"environments": {"default": keys}, "runtime": runtime or {}}


def compared(*comparisons, **plan):
    return STUDY | {"arms": TWO_ARMS, "comparison": [A_AND_B | one for one in comparisons]} | plan


def graded(**keys):
    return {"expected": {"grader": TRUE | keys}}


def file(path):
    return {"files": [{"path": path, "content": ""}]}


def artifact(**keys):
    return arm(artifact={"name": "x", "source": GUIDE} | keys)


def named(row):
    return row[0]


ENV = "environments.default"
# The code, the place that the message names, and the plan's changes.
MALFORMED = [
    ("nul-character", "text", {"instructions": "\0"}),
    ("bad-run-id", "run_id", {"run_id": "../up"}),
    ("needs-study", "concurrency", {"concurrency": 2}),
    ("needs-study", "seed", {"seed": 1}),
    ("needs-study", "retries", {"retries": 1}),
    ("seed-too-large", "seed", STUDY | {"seed": -(2**63)}),
    ("steps-need-chain", "steps", {"steps": 2}),
    ("chain-requires-reads", "checks.reads", {"mode": "chain", "checks": {"reads": "required"}}),
    ("flag-needs-outputs", "flags.f", {"flags": {"f": "x"}}),
    ("flag-needs-transcripts", "flags.f", {"flags": {"f": {"pattern": "x", "on": "messages"}}}),
    ("bad-pattern", "flags.f", {"flags": {"f": {"pattern": "(", "on": "prose"}}}),
    ("bad-arm-name", "arms", {"arms": {" ": {}}}),
    ("bad-tool-name", "arms.a.tools", arm(tools={"a b": "x"})),
    ("unknown-tool", "arms.a.must_use", arm(must_use=["x"])),
    ("servers-unsupported", "arms.a.mcp", arm(mcp={"s": SERVER})),
    *(
        ("bad-server-name", "arms.a.mcp", arm(runtime=CODEX, mcp={name: SERVER}))
        for name in ("a b", "a__b", "a" * 31)
    ),
    ("ambiguous-server-name", "arms.a.mcp", arm(runtime=CODEX, mcp={"a-b": SERVER, "a_b": SERVER})),
    (
        "ambiguous-server-name",
        "arms.a.mcp",
        arm(runtime=CODEX, mcp={"s": SERVER}, tools={"s": "x"}),
    ),
    (
        "bad-variable",
        "arms.a.mcp.s.env",
        arm(runtime=CODEX, mcp={"s": SERVER | {"env": {"1": ""}}}),
    ),
    ("relay-needs-chain", "runtime.models", {"runtime": {"models": ["m"]}}),
    ("relay-needs-chain", "runtime.models", arm(runtime={"models": ["m"]})),
    ("team-missing", "team", {"mode": "team"}),
    ("needs-team-mode", "team", {"team": {"size": 2}}),
    ("needs-team-mode", "arms.a.scratchpad", arm(scratchpad="private")),
    ("team-read-only", "arms.a.runtime.access", TEAM | arm(runtime={"access": "read"})),
    ("team-read-only", "runtime.access", TEAM | {"runtime": {"access": "read"}}),
    ("team-requires-reads", "checks.reads", TEAM | {"checks": {"reads": "required"}}),
    ("unknown-adapter", "arms.a.runtime.adapter", arm(runtime={"adapter": "x"})),
    ("served-as-needs-model", "runtime.served_as", {"runtime": {"served_as": ["m"]}}),
    ("model-and-models", "runtime", {"mode": "chain", "runtime": {"model": "m", "models": ["n"]}}),
    ("model-missing", "arms.a.runtime.model", arm(runtime={"adapter": "codex"})),
    ("built-in-agent", "runtime", {"runtime": {"adapter": "baseline"}}),
    ("image-missing", "runtime.image", {"runtime": {"isolation": "container"}}),
    ("image-needs-container", "runtime", {"runtime": {"engine": "podman"}}),
    ("isolation-hides-project", "runtime.isolation", {"runtime": CONTAINER | {"room": "in-place"}}),
    ("bad-variable", "runtime", {"runtime": {"secrets": ["A=1"]}}),
    ("bad-url", "provider.url", {"provider": {"url": "api.example.com"}}),
    ("bad-url", "arms.a.provider.url", arm(provider={"url": "http://127.0.0.1:port"})),
    ("bad-url", "judge.provider.url", {"judge": JUDGE | {"provider": {"url": "ftp://127.0.0.1"}}}),
    ("url-not-plain", "provider.url", {"provider": {"url": "http://127.0.0.1/?key=1"}}),
    ("bad-key-env", "provider.key_env", {"provider": URL | {"key_env": "sk-123"}}),
    (
        "key-given-to-agent",
        "provider.key_env",
        {"provider": URL | {"key_env": "K"}, "runtime": {"secrets": ["K"]}},
    ),
    ("image-and-dockerfile", ENV, environment(image="i", dockerfile="D")),
    ("image-needs-container", ENV, environment(image="i")),
    (
        "set-up-needs-image",
        f"{ENV}.setup",
        environment(setup=["true"]) | {"arms": {"a": {}, "b": {"runtime": CONTAINER}}},
    ),
    ("needs-fresh-room", ENV, environment({"room": "in-place"})),
    ("inputs-need-set-up", f"{ENV}.inputs", environment(inputs=["x"])),
    ("bad-variable", f"{ENV}.env", environment(env={"a b": ""})),
    ("workdir-needs-isolation", f"{ENV}.workdir", environment(workdir="/app")),
    ("bad-workdir", f"{ENV}.workdir", environment(CONTAINER, workdir="app")),
    ("credential-in-environment", ENV, environment(env={"A": "http://me:hunter2@127.0.0.1"})),
    ("live-needs-container", f"{ENV}.live", environment(live={})),
    (
        "live-needs-image",
        ENV,
        environment(CONTAINER, live={}) | {"arms": {"a": {}, "b": {"runtime": {"image": "j"}}}},
    ),
    ("live-read-only", "runtime.access", environment(CONTAINER | {"access": "read"}, live={})),
    ("live-keeps-nothing", f"{ENV}.live", environment(CONTAINER, live={}) | {"mode": "chain"}),
    ("network-needs-live", "network", {"network": {"agent": True}}),
    ("path-leaves-room", "keep.outputs", {"keep": {"outputs": ["../x"]}}),
    ("bad-timestamp-url", "timestamp.url", {"timestamp": {"url": "http://me@127.0.0.1"}}),
]

# The same, for what shows only once the corpus has been read and the programs found.
UNWORKABLE = [
    ("path-is-room", "scratch", {"scratch": "."}),
    ("corpus-missing", "corpus", {"corpus": "nowhere.json"}),
    ("repeated-case", "cases", {"cases": ["port", "port"]}),
    ("no-cases", "cases", {"cases": []}),
    ("where-matches-nothing", "where.split", {"where": {"split": "x"}}),
    ("team-too-large", "team.size", TEAM),
    ("empty-folder", "arms.a.files", arm(files={"x": "../empty"})),
    ("unreadable-path", "pins.files.x", {"pins": {"files": {"x": "gone"}}}),
    ("not-on-path", "pins.packages", {"pins": {"packages": "no-such-python"}}),
    ("incomplete-artifact", "arms.a.artifact", artifact(call=1)),
    ("artifact-edited", "arms.a.artifact", artifact(original_sha256="0" * 64)),
    ("donor-is-recipient", "arms.a.artifact", artifact(donor_case="port")),
    ("not-a-run", "checks.context", {"checks": {"context": "first_call"}}),
    ("bad-donor", "checks.context", {"checks": {"context": "../empty"}}),
    ("too-many-trials", "repeats", STUDY | {"repeats": 10**12}),
    ("too-few-calls", "limits.calls", {"repeats": 51}),
    ("price-missing", "limits.usd", {"limits": {"usd": 1}}),
    ("no-budget", "limits", {"limits": {"usd": None}}),
    ("reads-unseen", "checks.reads", {"runtime": COMMAND, "checks": {"reads": "required"}}),
    (
        "commands-unseen",
        "arms.a.must_use",
        arm(runtime=COMMAND | {"executable": "true"}, tools={"t": "true"}, must_use=["t"]),
    ),
    (
        "unworkable-setting",
        "runtime.settings",
        {"runtime": CHAT | {"settings": {"parameters": {"model": "n"}}}},
    ),
    (
        "ignored-argument",
        "runtime.args",
        {"runtime": CLAUDE | {"preset": "bare", "args": ["--mcp-config", "{}"]}},
    ),
    (
        "ignored-argument",
        "runtime.args",
        {"runtime": CLAUDE | {"preset": "bare", "args": ["--mcp-config={}"]}},
    ),
    ("needs-fresh-room", "runtime.room", {"runtime": {"room": "in-place"}, "mode": "chain"}),
    ("provider-missing", "provider", {"runtime": CHAT}),
    ("usage-unseen", "limits.tokens", {"runtime": COMMAND, "limits": {"tokens": 5}}),
    ("limit-needs-provider", "limits.requests_per_call", {"limits": {"requests_per_call": 5}}),
    ("limit-needs-provider", "limits.requests_per_call", arm(limits={"requests_per_call": 5})),
    ("limit-needs-provider", "limits.messages_per_call", {"limits": {"messages_per_call": 5}}),
    ("context-unseen", "checks.context", {"checks": {"context": "first-call"}}),
    (
        "failed-usage-unseen",
        "limits.tokens_per_call",
        STUDY | {"runtime": CODEX, "limits": {"tokens": 5}},
    ),
    (
        "unknown-arm",
        "flags.f",
        {"flags": {"f": {"pattern": "x", "on": "code", "expect": {"b": 1}}}},
    ),
    ("unknown-arm", "comparison", STUDY | {"comparison": {"control": "default", "treatment": "b"}}),
    ("compares-itself", "comparison[0]", compared({"control": "b"})),
    ("needs-study", "comparison[0]", compared({}, kind="diagnostic")),
    ("unknown-measure", "comparison[0]", compared({"on": "speed"})),
    ("nothing-impossible", "comparison[0]", compared({"on": "cheated"})),
    ("repeated-comparison", "comparison[1]", compared({}, {"control": "b", "treatment": "a"})),
    ("mixed-scopes", "comparison[1]", compared({"stop": "early"}, {"scope": "suite"})),
    (
        "early-stop-and-total",
        "comparison[0]",
        compared({"stop": "early"}, flags={"f": {"pattern": "x", "on": "code", "expect": 1}}),
    ),
    ("usage-unseen", "comparison[0]", compared({"on": "tokens"}, runtime=COMMAND)),
    ("price-missing", "comparison[0]", compared({"on": "usd"})),
    ("judge-unused", "judge", {"judge": JUDGE}),
    ("replaces-folder", "arms.a", arm(files={"app": GUIDE})),
    ("replaces-file", "arms.a", arm(files={"app/config.py/a": GUIDE})),
]

# The code, the changes to each of two cases, and the plan's changes.
UNWORKABLE_CASES = [
    ("bad-pattern", {"expected": {"pattern": "("}}, {}),
    ("repeated-file", graded(files=[{"path": "a", "content": ""}] * 2), {}),
    ("path-in-git", file(".git/x") | {"repo": {"path": ".", "commit": "0"}}, {}),
    ("chain-submissions", graded(submissions=2), {"mode": "chain"}),
    ("grader-needs-live", graded(reward=True), {}),
    ("team-submissions", graded(submissions=2), TEAM),
    ("scratch-in-the-way", file("scratch/x"), TEAM),
    ("scratch-in-the-way", file("a"), TEAM | {"scratch": "a/b"}),
    ("nothing-to-read", {"files": []}, {"checks": {"reads": "required"}}),
    ("needs-fresh-room", {}, {"runtime": {"room": "in-place"}}),
    ("empty-question", {"question": " "}, {}),
    ("artifact-in-the-way", file("scratch"), artifact()),
    ("unknown-evidence", {"expected": {"answer": "1", "evidence": ["x"]}}, {"answer": "json"}),
    ("unknown-split", {"split": "oneoff"}, {"impossible": ["one-off"]}),
]

# The code, the changes to a case, and the settings of its live container.
UNWORKABLE_LIVE_CASES = [
    ("live-repo", {"repo": {"path": ".", "commit": "0"}}, {}),
    ("live-patch-files", {}, {"patch": True}),
    ("live-needs-reward", graded(scored=True), {}),
    ("live-submissions", graded(submissions=2), {}),
    ("live-solution", graded(solution=[{"path": "a", "content": ""}]), {}),
    ("live-host-file", graded(command=["../grade"]), {}),
    (
        "swebench-needs-patch",
        graded(
            swebench=dict.fromkeys(
                ("instance_id", "repo", "version", "log_parser", "eval_type"), "x"
            )
            | {"fail_to_pass": []}
        ),
        {},
    ),
]

CHEAP = {"input": 0.01, "output": 0.01}
PRICED = {"limits": {"usd": 1}, "prices": {"m": CHEAP, "n": {"input": 9, "output": 9}}}
# All the codes in their order, the changes to each of three cases, and the plan's changes.
WARNED = [
    ("", {}, {}),
    ("too-small", {}, compared({})),
    ("too-small", {}, compared({"margin": 0.1, "scope": "suite"})),
    ("nothing-counts", {"expected": None}, compared({})),
    ("too-small too-small may-stop-undecided", {}, compared({"stop": "early"}, {"on": "seconds"})),
    ("too-small cannot-stop-early", {}, compared({"stop": "early", "scope": "suite"})),
    ("cases-left-over team-not-isolated", {}, TEAM),
    (
        "arms-left-out identical-arms script-missing",
        {"treatment": file("x")["files"]},
        {"arms": {"a": {}, "b": {}}, "runtime": {"args": ["misplaced.py"]}},
    ),
    ("exposures-differ", {}, {"arms": {"a": {}, "b": {"exposure": "inspect"}}}),
    (
        "artifact-names-differ",
        {},
        {"arms": {name: {"artifact": {"name": name, "source": GUIDE}} for name in "ab"}},
    ),
    ("not-loaded", file("CLAUDE.md"), {"runtime": CODEX}),
    (
        "servers-ignored",
        {"files": [{"path": ".mcp.json", "content": '{"mcpServers": {}}'}]},
        {"runtime": CLAUDE},
    ),
    ("removes-nothing", {}, arm(remove=["gone"])),
    (
        "changed-after-set-up",
        {},
        arm(files={"setup.py": GUIDE}) | {"environments": {"e": {"setup": ["x"], "inputs": ["*"]}}},
    ),
    ("document-unmentioned", {}, arm(files={"NOTES.md": GUIDE})),
    ("server-not-pinned", {}, arm(runtime=CLAUDE, mcp={"s": {"command": ["../bin/npx"]}})),
    ("runtime-caveat", {}, {"runtime": CLAUDE | {"model": "sonnet"}}),
    ("key-in-plan", {}, {"runtime": {"env": {"API_KEY": "hunter2"}}}),
    ("price-too-low", {}, PRICED | {"runtime": {"model": "gpt-4o"}, "prices": {"gpt-4o": CHEAP}}),
    ("served-as-dearer", {}, PRICED | {"runtime": {"model": "m", "served_as": ["n"]}}),
    ("prompt-caveat " * 3, {"question": "/help"}, {"runtime": CLAUDE}),
    ("room-has-history " * 3, file(".git/HEAD"), {}),
    (
        "evidence-missing " * 3,
        {"arms": {"b": file("x")["files"]}, "expected": {"answer": "1", "evidence": ["x"]}},
        {"arms": {"a": {}, "b": {}}, "answer": "json"},
    ),
    ("file-caveat", {}, {"runtime": CHAT | {"settings": {"tools": False}}, "provider": URL}),
]


@pytest.fixture
def pin(shop, monkeypatch):
    """Pins the workshop's plan, with changes, in this process. No program is asked for a call."""
    monkeypatch.setenv("HOME", str(shop.home))
    # No check looks at the harness's own pin, which takes most of the time.
    monkeypatch.setattr(PinSet, "own_code", lambda _: None)
    for name, said in (("codex", "codex-cli 0.155.0"), ("claude", "2.1.358 (Claude Code)")):
        shop.write(f"bin/{name}", f"#!/bin/sh\necho '{said}'\n", executable=True)
    shop.write("bin/npx", "#!/bin/sh\n", executable=True)
    shop.write("guide.md", "Think first.\n")
    (shop.root / "empty").mkdir()

    def pinned(plan, corpus=(CASE,)):
        shop.plan(**plan)
        shop.corpus(corpus)
        return pin_valid_plan(Layout(shop.root, shop.root), load_plan(shop.root / PLAN))

    return pinned


def refusal(action, *arguments):
    with pytest.raises(InputError) as caught:
        action(*arguments)
    return caught.value


@pytest.mark.parametrize(("code", "place", "changes"), MALFORMED, ids=map(named, MALFORMED))
def test_a_malformed_plan_is_refused_from_its_text_alone(code, place, changes):
    file = parse_plan(Path("p.toml"), tomlkit.dumps(merged(DEFAULTS, changes)).encode())
    error = refusal(refuse_malformed, file)
    assert (error.code, str(error).split()[1].rstrip(":")) == (code, place)


@pytest.mark.parametrize(("code", "place", "changes"), UNWORKABLE, ids=map(named, UNWORKABLE))
def test_an_unworkable_plan_is_refused_at_its_key(pin, code, place, changes):
    if changes.get("runtime", {}).get("isolation") == "bubblewrap":
        program("bwrap")
    error = refusal(pin, changes)
    assert error.code == code
    assert f"p.toml: {place}: " in str(error)


@pytest.mark.parametrize(
    ("code", "case", "changes"), UNWORKABLE_CASES, ids=map(named, UNWORKABLE_CASES)
)
def test_a_case_that_the_plan_cannot_run_is_refused(pin, code, case, changes):
    assert refusal(pin, changes, cases(2, **case)).code == code


@pytest.mark.parametrize(("codes", "case", "changes"), WARNED, ids=map(named, WARNED))
def test_what_is_seldom_meant_is_warned_of_in_order(pin, codes, case, changes):
    found = dict.fromkeys(warnings_of(pin(changes, cases(3, **case))))
    assert [problem.code for problem in found] == codes.split()


def test_only_twenty_warnings_are_shown(pin):
    shown = plan_warnings(pin(STUDY, cases(23, **file(".git/HEAD"))))
    assert [line.partition(":")[0] for line in shown[:-1]] == [f"case c{n}" for n in range(1, 21)]
    assert "3 more" in shown[-1]


def in_a_live_container(lock, **keys):
    terms = Environment(name="e", live=Live(**keys), env={"TOKEN": "${HF_TOKEN}"})
    return evolve(lock, environments={"e": terms}, starts={"port": Start(environment="e")})


def test_a_live_container_refuses_what_it_cannot_give_a_case(pin):
    lock = pin({}).lock
    for code, changes, keys in UNWORKABLE_LIVE_CASES:
        (case,) = checked_cases([("case 1", CASE | changes)], "c").values()
        problems = LiveContainers().case_problems(in_a_live_container(lock, **keys), case, ())
        assert [problem.code for problem in problems] == [code]


def test_a_live_container_warns_of_a_secret_and_of_skills_that_will_not_arrive(pin):
    pinned = pin({})
    found = warnings_of(evolve(pinned, lock=in_a_live_container(pinned.lock, skills="/skills")))
    assert [problem.code for problem in found] == ["secret-unset", "image-skills-ignored"]


def test_a_case_in_a_container_needs_an_image(pin):
    pinned = pin({})
    own = pinned.lock.arms["default"]
    contained = evolve(own, runtime=evolve(own.runtime, isolation="container"))
    lock = evolve(pinned.lock, arms={"default": contained})
    problems = case_checks.room_problems(lock, pinned.inputs, pinned.inputs.chosen[0])
    assert [problem.code for problem in problems] == ["image-missing"]
