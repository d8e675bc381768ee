"""The command line: arguments, printing and exit codes.

Each command imports what it needs when it runs, so that `harness --help` is instant.
"""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Any

import click

from harness.cli import (
    build,
    demo,
    exec,
    export_review,
    freeze_approve,
    imports,
    init_key,
    power,
    preflight_rehearse,
    report_diff,
    rescore,
    run_seal,
    show_checkout,
    status,
    verify,
)
from harness.cli.common import Exit, discard, fail, tell
from harness.errors import BlockedError, EvidenceError, HarnessError
from harness.version import VERSION


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of the work

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BlockedError as error:
            fail(ctx, Exit.BLOCKED, "blocked", str(error))
        except EvidenceError as error:
            fail(ctx, Exit.FAILED, "failed", str(error))
        except HarnessError as error:
            fail(ctx, Exit.BAD_INPUT, "error", str(error))
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            fail(ctx, Exit.BAD_INPUT, "error", f"{place}{error.strerror or error}")
        except MemoryError:
            fail(ctx, Exit.BAD_INPUT, "error", "this needs more memory than the process may use")
        except (KeyboardInterrupt, click.Abort):
            fail(ctx, Exit.INTERRUPTED, "stopped", "interrupted")


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done, 1 verification failed, 2 bad input, 3 blocked, 4 partial, "
    "5 comparison not met.",
)
@click.option(
    "-C",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Work as if started in DIR.",
)
@click.version_option(VERSION, prog_name="harness")
@click.pass_context
def harness(ctx: click.Context, folder: Path | None) -> None:
    """Benchmark coding agents so that a stranger can check what ran and what it scored."""
    if folder:
        if ctx.invoked_subcommand in ("init", "import"):
            folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)


for _command in (
    *(init_key.init, init_key.key, demo.demo, imports.imports),
    *(power.power, build.build, freeze_approve.freeze, freeze_approve.approve),
    *(preflight_rehearse.preflight, preflight_rehearse.rehearse),
    *(run_seal.run, run_seal.seal, rescore.rescore, exec.execute),
    *(status.status, show_checkout.show, show_checkout.checkout),
    *(verify.verify, report_diff.report, report_diff.diff),
    *(export_review.export, export_review.review),
):
    harness.add_command(_command)


def main() -> None:
    # Nearly all that a command allocates lives to its end, so frequent collections find nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed, so a file of the run could take its number
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        harness(prog_name="harness")
    except OSError as error:  # in printing the help, before any command has begun
        tell(f"error: {error.strerror}")
        sys.exit(Exit.BAD_INPUT)
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                discard(stream)
