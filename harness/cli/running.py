"""`run`, `seal` and `exec`."""

import math
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    key_option,
    load_key,
    plan_argument,
    project,
    say,
    table,
    tell,
    wants_json,
)
from harness.cli.planning import get_consent, show_frozen, yes_option
from harness.errors import InputError

if TYPE_CHECKING:
    from harness.runner.session import RunResult

_VERDICTS = (
    "correct",
    "stale",
    "wrong",
    "refusal",
    "ungradable",
    "unfinished",
    "operational_failure",
)


def _show_result(result: "RunResult") -> None:
    from harness.judge.tally import counted_noun
    from harness.records.written import shown

    report, spent = result.report, result.report.spent
    seen = [
        v
        for v in (*_VERDICTS, "missing", "cheated")
        if v == "correct" or any(getattr(a, v) for a in report.arms.values())
    ]
    rows = [
        (name, arm.expected, *(getattr(arm, v) for v in seen)) for name, arm in report.arms.items()
    ]
    for line in table([("arm", "trials", *seen), *rows]):
        say(line)
    for name, arm in report.arms.items():
        if arm.near_misses:
            say(
                f"{name}: {counted_noun(arm.near_misses, 'wrong answer')} contained "
                "the expected one; see near_miss in the rows"
            )
    tokens = "unknown tokens" if spent.tokens is None else counted_noun(spent.tokens, "token")
    assumed = f" ({spent.unknown.tokens:,} charged for unknown usage)" * bool(spent.unknown.tokens)
    usd = "" if spent.usd is None else f", ${spent.usd:.4g}"
    say(
        f"Spent {counted_noun(spent.calls, 'call')}, {spent.seconds:.1f} s, {tokens}{assumed}{usd}."
    )
    say(
        f"{report.run_id} is partial: {report.reasons[0]}"
        if report.reasons
        else f"{report.run_id} is complete."
    )
    if result.sealed:
        say(f"Sealed. Check it with: harness verify {shlex.quote(shown(result.folder))}")
        return
    *to_go_on, to_close = result.next_steps
    write = tell if wants_json() else say
    for step in to_go_on:
        write(f"To go on: {step}")
    write(f"To close it as it stands: {to_close}")


@click.command()
@plan_argument
@click.option("--approve", is_flag=True, help="Freeze the plan and ask for approval first.")
@yes_option
@click.option(
    "--resume", is_flag=True, help="Continue the plan's open run, by that run's own lock."
)
@click.option("--cluster", metavar="ADDRESS", help="Send the calls to this Dask scheduler.")
@key_option
@json_option
def run(
    plan: Path, approve: bool, yes: bool, resume: bool, cluster: str | None, key_file: Path | None
) -> None:
    """Preflight, use up the approval, run and seal."""
    from harness.cli.progress import progress
    from harness.freeze import approving, locking
    from harness.runner import session

    if approve and resume:
        raise InputError(
            "--approve starts a new run; for an open one, use `harness approve --extend`"
        )
    layout, key = project(plan), load_key(key_file)
    if approve:
        show_frozen(locking.freeze(layout, plan), tell)
        proposal = approving.propose(layout, plan)
        get_consent(proposal, "7d", tell, yes=yes)
        approving.grant(layout, plan, proposal, key, approving.parse_lifetime("7d"))
    with progress() as observer:
        options = session.Options(observer=observer, cluster=cluster)
        result = session.run_plan(layout, plan, key, options, resume=resume)
    _show_result(result)
    finish(
        Exit.DONE if result.complete else Exit.PARTIAL,
        result,
        run_id=result.report.run_id,
        status=result.report.status,
    )


@click.command()
@click.argument("run", type=PATH)
@key_option
@json_option
def seal(run: Path, key_file: Path | None) -> None:
    """Close an open run as it stands."""
    from harness.runner import session

    result = session.seal_run(project(), run.absolute(), load_key(key_file))
    _show_result(result)
    finish(Exit.DONE, result, run_id=result.report.run_id, status=result.report.status)


def _baselines(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    baselines = {}
    for pair in given:
        name, _equals, value = pair.rpartition("=")
        with suppress(ValueError):
            baselines[name] = float(value.removesuffix("%"))
        if not name or not math.isfinite(baselines.get(name, math.nan)):
            raise click.BadParameter(f"{pair!r} is not NAME=NUMBER")
    return baselines


class _Echo:
    """Passes a command's output on as it comes. With --json, stdout is kept for the result."""

    def __init__(self) -> None:
        self._streams = {"stdout": sys.stderr if wants_json() else sys.stdout, "stderr": sys.stderr}
        self.line_is_open = False

    def __call__(self, stream: str, data: bytes) -> None:
        self.line_is_open = not data.endswith(b"\n")
        with suppress(OSError):  # a reader that has gone must not end the command
            while data:
                data = data[os.write(self._streams[stream].fileno(), data) :]


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--timeout",
    type=float,
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    help="Stop the command after this long.",
)
@click.option(
    "--shell",
    is_flag=True,
    help="Run it in bash under pipefail, so that any failed stage of a pipeline fails it.",
)
@click.option(
    "--label",
    type=click.Choice(["full", "smoke-only", "sanity-only"]),
    help="What kind of run this is.",
)
@click.option(
    "--metric", metavar="NAME", help="The headline metric. A run that never prints it is partial."
)
@click.option(
    "--input", "inputs", multiple=True, metavar="PATH", help="Also pin this file or folder."
)
@click.option("--output", "outputs", multiple=True, metavar="GLOB", help="Keep these result files.")
@click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="NAME",
    help="Scrub this variable's value. "
    "Names that end in KEY, TOKEN, SECRET or PASSWORD need no flag.",
)
@click.option("--gpu", is_flag=True, help="Also sample NVIDIA GPUs, through NVML.")
@click.option(
    "--model-profile",
    type=PATH,
    metavar="FILE",
    help="A JSON object with provider, model and capabilities, to stamp on the run.",
)
@click.option(
    "--require-capability",
    "capabilities",
    multiple=True,
    metavar="NAME",
    help="Do not launch unless the profile has it.",
)
@click.option(
    "--change",
    "changes",
    multiple=True,
    metavar="TEXT",
    help="Your own statement of what you altered.",
)
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_baselines,
    help="Your own figure to compare a metric with.",
)
@click.option(
    "--store", type=PATH, metavar="DIR", help="Keep runs/ and plans/ there, outside the repository."
)
@key_option
@json_option
def execute(store: Path | None, key_file: Path | None, **options: Any) -> None:
    """Audit one command: pin it, run it here, and seal its logs, metrics and patch.

    \b
    Example:  harness exec --metric f1 -- python evaluate.py --split test

    Exit 0 is success; 4 is partial (it failed or timed out); 3 is blocked (it never launched).
    Each leaves a sealed, self-approved run in runs/.
    The command gets your environment, and no stdin.
    """
    from harness.runner import execute
    from harness.runner.session import Options
    from harness.store.layout import Layout
    from harness.templates import prepare_for_exec
    from harness.trust.keys import key_path

    layout, echo = Layout((store or Path()).resolve(), Path.cwd()), _Echo()
    command = execute.Command(**options)
    result = execute.execute(
        layout, command, lambda: prepare_for_exec(layout, key_path(key_file)), Options(echo=echo)
    )
    if echo.line_is_open:
        tell()
    _show_audit(result, command.metric, layout.signers if store else None)


def _show_audit(result: "RunResult", headline: str | None, signers: Path | None) -> NoReturn:
    from harness.records.rows import Row
    from harness.records.written import shown
    from harness.store import journal, layout

    report, row = result.report, next(journal.read_lines(result.folder / layout.ROWS, Row), None)
    code = Exit.DONE if result.complete else Exit.PARTIAL if row else Exit.BLOCKED
    state = "success" if result.complete else "partial" if row else "blocked"
    blocker, metrics = next(iter(report.reasons), None), (row.metrics if row else None) or {}
    say(f"{state.capitalize()}" + (f": {blocker}." if blocker else "."))
    if headline in metrics:
        say(f"Headline: {headline} = {metrics[headline]}")
    if metrics:
        listed = [
            f"{name}={'nan' if value is None else f'{value:.10g}'}"
            for name, value in metrics.items()
        ]
        say(f"Metrics: {' '.join(listed[:20])}" + " …" * (len(listed) > 20))
    trust = ["--signers", shown(signers)] if signers else []
    verify = shlex.join(["harness", "verify", shown(result.folder), *trust])
    if result.sealed:
        say(f"Self-approved and sealed. Check it with: {verify}")
    else:
        say(f"Self-approved and still open. Close it with: {result.next_steps[-1]}")
    finish(
        code,
        result,
        run_id=report.run_id,
        status=report.status,
        state=state,
        blocker=blocker,
        self_approved=True,
        exit_code=row and row.ending.exit_code,
        headline=headline,
        metrics=metrics,
        resources=row and row.resources,
    )
