"""Making the plan for one command, which its operator approves by running it."""

import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.approval.approved import ApprovedPlan, refuse_unless_operator
from harness.approval.preflight import unset
from harness.base import ceilings
from harness.base.errors import InputError
from harness.base.paths import as_text, read_limited, shown
from harness.base.scrub import SECRET_NAME, SHORTEST, Scrubber, url_credentials
from harness.integrity.keys import Key
from harness.integrity.layout import Layout
from harness.integrity.signers import Signers
from harness.pins.checks.malformed import refuse_malformed
from harness.pins.pinning import PinnedPlan, pin_plan
from harness.pins.secrets import secrets_of
from harness.plans.plan_file import PlanFile
from harness.plans.written import structure
from harness.records.codec import encode, plain
from harness.records.fields import now
from harness.records.plan import Audit, Keep, Label, Limits, Pins, Plan, Profile, Runtime
from harness.runner.session import Options, RunResult, run_approved, seal_blocked
from harness.sandbox import programs

_OPERATOR = re.compile(r"\|&?|\|\||&&?|;|<{1,3}|[12&]?>>?|[12]?>&[12]")
_SHELL_SYNTAX = re.compile(r"[\s|&;<>()$`*?]")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*")
# The run's own limit must leave time to stop the command and to read what it changed.
_SPARE_SECONDS = 600
_CORPUS = b'[{"id": "command", "question": ""}]\n'


@frozen(kw_only=True)
class AuditedCommand:
    """A command and how to audit it. `harness exec --help` explains each field."""

    argv: Sequence[str]
    shell: bool = False
    timeout: float = 60.0
    label: Label | None = None
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    secrets: Sequence[str] = ()
    metric: str | None = None
    gpu: bool = False
    model_profile: Path | None = None
    capabilities: Sequence[str] = ()
    changes: Sequence[str] = ()
    baselines: Mapping[str, float] = Factory(dict)


def run_command(
    layout: Layout, command: AuditedCommand, get_key: Callable[[], Key], options: Options
) -> RunResult:
    """A command that cannot be launched is sealed too, as a run with no call."""
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.json")
        corpus.write_bytes(_CORPUS)
        plan = _plan(layout, command, corpus, options.environ)
        structure(Plan, plain(plan), "harness exec")
        file = PlanFile(layout.workdir / "harness exec", encode(evolve(plan, corpus="-")), plan)
        refuse_malformed(file)
        key = get_key()  # only now, so that bad usage leaves no file behind
        refuse_unless_operator(key, Signers.load(layout.signers))
        pinned = pin_plan(layout, file)
        approved = ApprovedPlan.by_its_operator(
            key, pinned.lock, pinned.inputs, pinned.pin_set, pinned.runtimes
        )
        if blocker := _blocker(pinned, command, options.environ):
            return seal_blocked(layout, approved, key, blocker)
        return run_approved(layout, approved, key, options)


def _plan(
    layout: Layout, command: AuditedCommand, corpus: Path, environ: Mapping[str, str]
) -> Plan:
    if not command.argv or not command.argv[0].strip():
        raise InputError("no command was given; put it after `--`")
    if any(word != word.encode(errors="replace").decode() for word in command.argv):
        raise InputError("an argument is not UTF-8, so it could not be recorded; use a script")
    if not 0 < command.timeout <= 1e8:
        raise InputError("--timeout: give a number of seconds above 0")
    for name in command.secrets:
        if 0 < len(environ.get(name, "")) < SHORTEST:
            raise InputError(
                f"--secret {name}: a value under {SHORTEST} characters cannot be scrubbed"
            )
    named = {}
    if command.shell:
        script = _script(command.argv)
        argv = ["bash", "-e", "-o", "pipefail", "-c", script]
        named = _named_in(script, layout.workdir)
    else:
        _refuse_shell_syntax(command.argv, layout.workdir)
        argv = list(command.argv)
    secrets = tuple(dict.fromkeys((*command.secrets, *_likely_secrets(environ))))
    scrubbed = Scrubber(
        [
            *(environ.get(name, "") for name in secrets),
            *url_credentials(" ".join([*argv, *command.changes])),
        ]
    ).text
    return Plan(
        run_id=f"exec-{now():%Y%m%dT%H%M%SZ}-{os.urandom(3).hex()}",
        kind="diagnostic",
        corpus=str(corpus),
        runtime=Runtime(
            adapter="command",
            executable=argv[0],
            args=tuple(argv[1:]),
            secrets=secrets,
            access="write",
            room="in-place",
        ),
        pins=Pins(
            commit="recorded",
            files={path: path for path in command.inputs} | named,
            packages=_python(
                [argv[0], *filter(_names_python, argv), *named.values()], layout.workdir
            ),
        ),
        keep=Keep(
            transcripts=True, outputs=tuple(_relative(p, layout.workdir) for p in command.outputs)
        ),
        limits=Limits(
            calls=1,
            seconds=float(command.timeout + _SPARE_SECONDS),
            seconds_per_call=float(command.timeout),
            tokens="unmetered",
            usd="unpriced",
        ),
        audit=Audit(
            label=command.label,
            metric=command.metric,
            gpu=command.gpu,
            invocation=tuple(map(scrubbed, _invocation(command))),
            profile=_profile(command.model_profile) if command.model_profile else None,
            changes=tuple(map(scrubbed, command.changes)),
            baselines=dict(command.baselines),
        ),
    )


def _script(argv: Sequence[str]) -> str:
    if len(argv) == 1:
        return argv[0]
    return " ".join(word if _OPERATOR.fullmatch(word) else shlex.quote(word) for word in argv)


def _refuse_shell_syntax(argv: Sequence[str], workdir: Path) -> None:
    mend = f"harness exec --shell -- {shlex.quote(_script(argv))}"
    if operator := next(filter(_OPERATOR.fullmatch, argv), None):
        raise InputError(
            f"{operator!r} is a shell operator, and there is no shell unless you ask: {mend}"
        )
    if len(argv) == 1 and _SHELL_SYNTAX.search(argv[0]):
        program = programs.find(argv[0], workdir)
        if program is None or not os.path.isfile(program):
            raise InputError(
                f"this is shell syntax and names no program; give separate arguments, or: {mend}"
            )


def _named_in(script: str, workdir: Path) -> dict[str, str]:
    """The files and programs that a shell script names in plain words."""
    lexer = shlex.shlex(script.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return {}
    named = {}
    for before, word in zip([";", *words], words, strict=False):
        starts_a_stage = before in (";", "|", "||", "&&", "&", "(") or re.match(r"\w+=", before)
        if starts_a_stage and "/" not in word and shutil.which(word):
            named[word] = str(programs.find(word, workdir))
        elif (
            ">" not in before
            and os.path.isfile(workdir / word)
            and not word.startswith(("/dev/", "/proc/"))
        ):
            named[word] = word
    return named


def _names_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def _python(candidates: Sequence[str], workdir: Path) -> str | None:
    """The Python that the command runs, directly or as a script's interpreter."""
    for name in candidates:
        if program := programs.find(name, workdir):
            for word in (str(program), *programs.shebang(program)[:1]):
                if _names_python(word) and programs.find(word, workdir):
                    return word
    return None


def _likely_secrets(environ: Mapping[str, str]) -> list[str]:
    return sorted(
        name
        for name, value in environ.items()
        if SECRET_NAME.fullmatch(name) and name.isidentifier() and name.isascii()
        if len(value.strip()) >= (SHORTEST if "PASS" in name else 8) and not os.path.exists(value)
    )


def _relative(output: str, workdir: Path) -> str:
    path = os.path.relpath(workdir / output, workdir)
    if path.split("/")[0] == "..":
        raise InputError(f"--output {output}: is outside the working folder; write it inside")
    return path


def _profile(path: Path) -> Profile:
    try:
        document = json.loads(as_text(read_limited(path, ceilings.PLAN_BYTES), shown(path)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{shown(path)}: {error}; a model profile is a JSON object") from error
    if isinstance(document, dict):  # other tools' profiles hold more, perhaps a key: none is stored
        document = {
            name: document[name]
            for name in ("provider", "model", "capabilities")
            if name in document
        }
    return structure(Profile, document, shown(path))


def _invocation(command: AuditedCommand) -> list[str]:
    """The command line that repeats this run."""
    profile = command.model_profile
    options: dict[str, Sequence[object]] = {
        "--timeout": ([f"{command.timeout:g}"] if command.timeout != 60 else []),
        "--label": [command.label],
        "--metric": [command.metric],
        "--input": command.inputs,
        "--output": command.outputs,
        "--secret": command.secrets,
        "--model-profile": [profile and shown(profile)],
        "--require-capability": command.capabilities,
    }
    words = [
        word for flag, values in options.items() for v in values if v for word in (flag, str(v))
    ]
    switches = (["--shell"] if command.shell else []) + (["--gpu"] if command.gpu else [])
    return ["harness", "exec", *switches, *words, "--", *command.argv]


def _blocker(
    pinned_plan: PinnedPlan, command: AuditedCommand, environ: Mapping[str, str]
) -> str | None:
    audit = pinned_plan.lock.audit
    has = audit.profile.capabilities if audit and audit.profile else ()
    model = "the model profile" if audit and audit.profile else "an unconfigured model"
    lacks = (f"{model} lacks the capability {c!r}" for c in command.capabilities if c not in has)
    # Without their places in the plan, since this user wrote none.
    missing = (problem.text for problem in pinned_plan.pin_set.problems)
    blocker = next(iter((*missing, *lacks, *unset(pinned_plan.lock, environ))), None)
    return blocker and Scrubber(secrets_of(pinned_plan.lock, environ).values()).text(blocker)
