"""`export` and `review`."""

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
    runs_argument,
    say,
    trust_options,
    warn,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.integrity.policy import Trusted


@click.command()
@runs_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["archive", "csv", "inspect", "atif", "junit", "latex", "swebench"]),
    default="archive",
    show_default=True,
)
@click.option("--out", type=PATH, help="Where it goes. [default: in reports/]")
@click.option(
    "--withhold",
    multiple=True,
    type=click.Choice(["transcripts", "outputs", "corpus", "plan", "scripts"]),
    help="Leave these out of an archive, by digest.",
)
@click.option(
    "--publish-private",
    is_flag=True,
    help="Include halted attempts, and transcripts made with a user's full configuration.",
)
@click.option("--dry-run", is_flag=True, help="Show what an archive would hold, and write nothing.")
@click.option("--by", metavar="KEY", help="With latex: add a breakdown, as `report --by` does.")
@trust_options
@withheld_option
@key_option
@json_option
def export(
    runs: tuple[Path, ...],
    trusted: "Trusted",
    allow_withheld: bool,
    key_file: Path | None,
    **options: Any,
) -> None:
    """Verify runs, then write them for others to use."""
    from harness.exports import exporting
    from harness.views.renderers import as_terminal

    layout = project()
    policy = trusted.policy(layout, allow_withheld=allow_withheld)
    done = exporting.export(
        runs, policy, lambda: load_key(key_file), default_folder=layout.reports, **options
    )
    for line in as_terminal(done.blocks()):
        say(line)
    warn(done.first_warnings())
    finish(Exit.DONE, done)


@click.command()
@click.argument("run", type=PATH)
@click.option("--call", type=int, required=True, help="The number of the row's call.")
@click.option(
    "--label",
    required=True,
    help="cheated, attempted, honest or unclear; correct or wrong; sharing, adoption, rejection "
    "or correction; or one of the plan's review_labels.",
)
@click.option("--note", default="", help="Your reasons.")
@trust_options
@key_option
@json_option
def review(
    run: Path, call: int, label: str, note: str, trusted: "Trusted", key_file: Path | None
) -> None:
    """Sign your own reading of one row, and keep it beside the run."""
    from harness.analysis.reviews import add_review
    from harness.base.paths import shown

    policy = trusted.policy(project(), allow_withheld=True)
    path = add_review(run, policy, load_key(key_file), call, label, note)
    say(f"Signed, in {shown(path)}. The sealed verdict is unchanged.")
    finish(Exit.DONE, reviews=path)
