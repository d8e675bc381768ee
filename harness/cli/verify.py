"""`verify`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.base.errors import InputError
from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    project,
    runs_argument,
    say,
    table,
    trust_options,
    warn,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.integrity.policy import Trusted
    from harness.integrity.results import Verification


def _one_line(found: "Verification") -> str:
    if not found.ok:
        return f"FAILED  {found.run}: {found.failure}"
    report = found.report
    if isinstance(report, dict):
        return f"ok      {found.run}: unsigned, and consistent with its corpus"
    assert report is not None
    unchecked = [check.name for check in found.checks if check.result == "not_checked"]
    state = f"partial ({report.reasons[0]})" if report.reasons else "complete"
    if report.rescored_from:
        state += f"; scored after the fact, from {report.rescored_from}"
    return f"ok      {found.run}: verified, {state}" + (
        f"; not fully checked: {', '.join(unchecked)}" if unchecked else ""
    )


def _verify_okf(folder: Path, corpus: Path | None, *, unsigned: bool) -> "Verification":
    from harness.verify.older import verify_okf

    return verify_okf(folder, corpus, unsigned=unsigned)


@click.command()
@runs_argument
@trust_options
@withheld_option
@click.option(
    "--regrade", is_flag=True, help="Run the graders again. This executes the run's code."
)
@click.option(
    "--unsigned", is_flag=True, help="Check a run of the Go okf harness, which has no seal."
)
@click.option("--corpus", type=PATH, metavar="FILE", help="With --unsigned: that run's corpus.")
@json_option
def verify(
    runs: tuple[Path, ...],
    trusted: "Trusted",
    allow_withheld: bool,
    regrade: bool,
    unsigned: bool,
    corpus: Path | None,
) -> None:
    """Check runs, folders of runs or archives, offline."""
    from harness.records.wording import in_brief
    from harness.verify import checklist, targets

    if unsigned and corpus is None:
        raise InputError("--unsigned needs --corpus FILE, the corpus that the run used")
    policy = trusted.policy(project(), allow_withheld=allow_withheld, regrade=regrade)
    results = []
    with targets.runs_in(runs) as folders:
        if corpus and not all(map(targets.is_okf_run, folders)):
            raise InputError(
                "--corpus is only for a run of the Go harness, since a sealed run holds its own "
                "corpus; "
                "to grade one by another corpus, use `harness rescore RUN --corpus FILE`"
            )
        for folder in folders:
            found = (
                _verify_okf(folder, corpus, unsigned=unsigned)
                if targets.is_okf_run(folder)
                else checklist.verify_run(folder, policy)
            )
            if len(folders) == 1:
                for line in table(
                    [(f"{c.number:>2}.", c.name, c.result, c.detail) for c in found.checks]
                ):
                    say(line)
                if found.lineage:
                    say(f"Its lock names {in_brief(found.lineage)}.")
            say(_one_line(found))
            warn(found.warnings)
            results.append(found)
    warn(targets.vanished_runs(runs))
    if not unsigned and not (policy.signers.members or trusted.fingerprints):
        warn(["no key is trusted here; name the trusted keys with --signers or --fingerprint"])
    ok = all(found.ok for found in results)
    finish(Exit.DONE if ok else Exit.FAILED, *results[: len(results) == 1], runs=results)
