"""`power`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.common import (
    PATH,
    Exit,
    finish,
    json_option,
    plan_argument,
    project,
    say,
    table,
    tell,
    trust_options,
    withheld_option,
)

if TYPE_CHECKING:
    from harness.integrity.policy import Trusted
    from harness.tools.power.forecast import Chances, Power, Size


def _size(size: "Size") -> str:
    from harness.base.words import counted_noun
    from harness.views.numbers import dollars_or_tokens

    cost = dollars_or_tokens(size.usd, size.tokens)
    repeats = f" x {size.repeats} repeats" if size.repeats > 1 else ""
    teams = f" in {counted_noun(size.teams, 'team')}" if size.teams else ""
    return (
        f"{counted_noun(size.cases, 'case')}{teams}{repeats}, {counted_noun(size.calls, 'call')}"
        f"{f', about {cost}' if cost else ''}"
    )


def _needed(found: "Power", one: "Chances") -> str:
    if one.goal is None:
        return ""
    size = _size(one.needed) if one.needed else f"not even with {_size(found.largest)}"
    return f"{one.goal}: {size}"


def _rows(found: "Power", number: int) -> Iterator[list[str]]:
    from harness.records.plan import COSTS
    from harness.views.numbers import points, relative

    for place, scenario in enumerate(found.scenarios):
        one = scenario.comparisons[number]
        chances = one.conclusions | {"met": one.met}
        if one.met_without_early_stop is not None:
            chances["met with no early stop"] = one.met_without_early_stop
            chances["median calls made"] = scenario.median_share
        if not place:
            yield ["if better by", *chances, "for an 80% chance"]
        effect = relative(one.effect) if one.on in COSTS else f"{points(one.effect)} points"
        effect += ", as before" * scenario.as_before
        yield [effect, *(f"{chance:.0%}" for chance in chances.values()), _needed(found, one)]


@click.command()
@plan_argument
@click.option(
    "--effect",
    "effects",
    type=float,
    multiple=True,
    metavar="X",
    help="Suppose the treatment is better by X: 0.2 is 20 points, or 20% of a cost. A loss is "
    "below 0. Give it once or more.",
)
@click.option("--rate", type=float, metavar="P", help="The control's rate. [default: 0.5]")
@click.option(
    "--from", "earlier", type=PATH, metavar="RUN", help="Take rates and costs from this run."
)
@trust_options
@withheld_option
@json_option
def power(plan: Path, trusted: "Trusted", allow_withheld: bool, **assumed: Any) -> None:
    """Say what the plan can detect, and what more would cost. It is free."""
    from harness.tools.power import forecast

    layout = project(plan)
    policy = partial(trusted.policy, layout, allow_withheld=allow_withheld)
    tell("Simulating. A large plan, or one that may stop early, can take a minute or more.")
    found = forecast.power(layout, plan, policy, **assumed)
    say(f"The plan has {_size(found.planned)}.")
    for number, (claim, assumption) in enumerate(zip(found.claims, found.assumptions, strict=True)):
        say()
        say(f"It requires that {claim}.")
        say(assumption)
        for line in table(list(_rows(found, number))):
            say(f"  {line}")
    say()
    say(f"Each line is from {found.studies:,} simulated runs, decided by the plan's own rule.")
    if not assumed["earlier"]:
        say("Give --from RUN to use the rates and costs of an earlier run.")
    finish(Exit.DONE, found)
