"""`verify`, `report`, `diff`, `export` and `review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    key_option,
    load_key,
    project,
    say,
    table,
    warn,
)
from harness.errors import InputError

if TYPE_CHECKING:
    from harness.verify.results import Verification

runs_argument = click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
signers_option = click.option(
    "--signers",
    type=PATH,
    metavar="FILE",
    help="The trusted keys. [default: plans/allowed_signers]",
)
withheld_option = click.option(
    "--allow-withheld", is_flag=True, help="Accept an export that withholds files."
)
_MOST_WARNINGS = 10


def _one_line(found: "Verification") -> str:
    if not found.ok:
        return f"FAILED  {found.run}: {found.failure}"
    report = found.report
    if isinstance(report, dict):
        return f"ok      {found.run}: unsigned, and consistent with its corpus"
    assert report is not None
    unchecked = [check.name for check in found.checks if check.result == "not_checked"]
    state = f"partial ({report.reasons[0]})" if report.reasons else "complete"
    return f"ok      {found.run}: verified, {state}" + (
        f"; not fully checked: {', '.join(unchecked)}" if unchecked else ""
    )


@click.command()
@runs_argument
@signers_option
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
    signers: Path | None,
    allow_withheld: bool,
    regrade: bool,
    unsigned: bool,
    corpus: Path | None,
) -> None:
    """Check runs, folders of runs or archives, offline."""
    from harness.verify import checklist, okf, targets

    if unsigned and corpus is None:
        raise InputError("--unsigned needs --corpus FILE, the corpus that the run used")
    policy = checklist.policy_for(
        project(), signers, allow_withheld=allow_withheld, regrade=regrade
    )
    results = []
    with targets.runs_in(runs) as folders:
        for folder in folders:
            is_theirs = okf.is_okf_run(folder)
            found = (
                okf.verify_okf(folder, corpus, unsigned=unsigned)
                if is_theirs
                else checklist.verify_run(folder, policy)
            )
            if len(folders) == 1:
                for line in table(
                    [(f"{c.number:>2}.", c.name, c.result, c.detail) for c in found.checks]
                ):
                    say(line)
            say(_one_line(found))
            warn(found.warnings)
            results.append(found)
    warn(targets.vanished_runs(runs))
    if not unsigned and not policy.signers.members:
        warn(["no key is trusted here; name a file of trusted keys with --signers"])
    ok = all(found.ok for found in results)
    finish(Exit.DONE if ok else Exit.FAILED, *results[: len(results) == 1], runs=results)


@click.command()
@runs_argument
@click.option(
    "--out", type=PATH, metavar="DIR", help="Where the pages go. [default: reports/RUN_ID]"
)
@click.option("--against", type=PATH, metavar="RUN", help="The run to assess comparability with.")
@click.option("--render", is_flag=True, help="Draw HTML and SVG outputs in Chromium.")
@click.option(
    "--check", is_flag=True, help="Exit 5 unless the comparison frozen in the plan was met."
)
@signers_option
@withheld_option
@json_option
def report(
    runs: tuple[Path, ...], check: bool, signers: Path | None, allow_withheld: bool, **options: Any
) -> None:
    """Verify runs, then write their pages and statistics."""
    from harness.records.written import shown
    from harness.report import pages
    from harness.verify.checklist import policy_for

    layout = project()
    policy = policy_for(layout, signers, allow_withheld=allow_withheld)
    reports, index = pages.write_reports(runs, policy, default_folder=layout.reports, **options)
    for one in reports:
        say(f"{one.run_id}: {one.headline}")
        say(f"  {shown(one.folder / 'SUMMARY.md')}  {shown(one.folder / 'report.html')}")
    if index:
        say(f"Index: {shown(index)}")
    compared = [one.met for one in reports if one.met is not None]
    if check and not compared:
        raise InputError(
            "--check: no comparison was frozen; add [comparison] to the plan before its run"
        )
    if check:
        say(
            "The frozen comparison was met."
            if all(compared)
            else "The frozen comparison was NOT met."
        )
    finish(Exit.NOT_MET if check and not all(compared) else Exit.DONE, runs=reports, index=index)


@click.command()
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="B", type=PATH)
@json_option
def diff(first: Path, second: Path) -> None:
    """List what differs between two locks or runs. It verifies neither."""
    from harness.report.comparing import compare, load_side

    found = compare(load_side(first), load_side(second))
    for kind, differences in found.items():
        if differences is not None:
            say(f"{kind}:" if differences else f"{kind}: the same")
        for difference in differences or ():
            say(f"  {difference.change}")
    finish(Exit.DONE, found, same=not any(found.values()))


@click.command()
@runs_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["archive", "csv", "inspect"]),
    default="archive",
    show_default=True,
)
@click.option("--out", type=PATH, help="Where it goes. [default: in reports/]")
@click.option(
    "--withhold",
    multiple=True,
    type=click.Choice(["transcripts", "outputs", "corpus"]),
    help="Leave these out of an archive, by digest.",
)
@click.option(
    "--publish-private",
    is_flag=True,
    help="Include halted attempts, and transcripts made with a user's full configuration.",
)
@signers_option
@withheld_option
@key_option
@json_option
def export(
    runs: tuple[Path, ...],
    signers: Path | None,
    allow_withheld: bool,
    key_file: Path | None,
    **options: Any,
) -> None:
    """Verify runs, then write them for others to use."""
    from harness.judge.tally import counted_noun
    from harness.records.written import shown
    from harness.report import exporting
    from harness.verify.checklist import policy_for

    layout = project()
    policy = policy_for(layout, signers, allow_withheld=allow_withheld)
    done = exporting.export(
        runs, policy, lambda: load_key(key_file), default_folder=layout.reports, **options
    )
    more = len(done.warnings) - _MOST_WARNINGS
    warn((*done.warnings[:_MOST_WARNINGS], *([f"and {more} more like these"] if more > 0 else [])))
    for path in filter(None, (*done.paths, done.signers)):
        say(f"wrote {shown(path)}")
    if done.withheld:
        say(f"Withheld {counted_noun(done.withheld, 'file')}, by a signed list.")
    if done.command:
        say("Send both files. Give the reviewer these fingerprints by another channel:")
        for fingerprint in done.fingerprints:
            say(f"  {fingerprint}")
        say(f"The reviewer runs: {done.command}")
    finish(Exit.DONE, done)


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, required=True, help="The number of the row's call.")
@click.option(
    "--label", type=click.Choice(["cheated", "attempted", "honest", "unclear"]), required=True
)
@click.option("--note", default="", help="Your reasons.")
@signers_option
@key_option
@json_option
def review(
    run: Path, call: int, label: Any, note: str, signers: Path | None, key_file: Path | None
) -> None:
    """Sign your own reading of one row, and keep it beside the run."""
    from harness.records.written import shown
    from harness.report.verified import add_review
    from harness.verify.checklist import policy_for

    policy = policy_for(project(), signers, allow_withheld=True)
    path = add_review(run, policy, load_key(key_file), call, label, note)
    say(f"Signed, in {shown(path)}. The sealed verdict is unchanged.")
    finish(Exit.DONE, reviews=path)
