"""`exec`."""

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
    say,
    tell,
    wants_json,
    warn,
)

if TYPE_CHECKING:
    from harness.runner.session import RunResult
    from harness.tools.exec import AuditedCommand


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
    help="Run it in bash with -e and pipefail, so that any failed stage fails it.",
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
    "A value of 8 characters or more whose name ends in _KEY, TOKEN, SECRET or PASSWORD "
    "needs no flag.",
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
    from harness.integrity.keys import key_path
    from harness.integrity.layout import Layout
    from harness.runner.session import Options
    from harness.tools.exec import AuditedCommand, run_command
    from harness.tools.templates import prepare_for_exec

    layout, echo = Layout((store or Path()).resolve(), Path.cwd()), _Echo()
    command = AuditedCommand(**options)
    result = run_command(
        layout, command, lambda: prepare_for_exec(layout, key_path(key_file)), Options(echo=echo)
    )
    if echo.line_is_open:
        tell()
    _show_audit(result, command, layout.signers if store else None)


def _show_audit(result: "RunResult", command: "AuditedCommand", signers: Path | None) -> NoReturn:
    from harness.base.paths import shown
    from harness.base.scrub import is_placeholder
    from harness.integrity.folder import RunFolder

    folder = RunFolder(result.folder)
    report, row = result.report, next(folder.rows(folder.lock()), None)
    code = Exit.DONE if result.complete else Exit.PARTIAL if row else Exit.BLOCKED
    state = "success" if result.complete else "partial" if row else "blocked"
    blocker, metrics = next(iter(report.reasons), None), (row.metrics if row else None) or {}
    say(f"{state.capitalize()}" + (f": {blocker}." if blocker else "."))
    warn(result.warnings)
    warn(
        f"--secret {name} is only a placeholder, and was not scrubbed"
        for name in command.secrets
        if row and is_placeholder(os.environ[name])
    )
    if row and row.resources and command.gpu and row.resources.peak_gpu_memory_bytes is None:
        warn([f"no GPU was sampled ({row.resources.gpu_scope})"])
    if row and command.outputs and not row.outputs:
        warn(["--output matched no file, so none was kept"])
    if (headline := command.metric) and metrics.get(headline) is not None:
        say(f"Headline: {headline} = {metrics[headline]}")
    if metrics:
        listed = [
            f"{name}={'nan' if value is None else f'{value:.10g}'}"
            for name, value in metrics.items()
        ]
        say(f"Metrics: {', '.join(listed[:20])}" + (" …" if len(listed) > 20 else ""))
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
