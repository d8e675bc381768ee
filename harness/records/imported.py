"""What a run holds of results that another harness made. All of it is that harness's word."""

from typing import Literal

from attrs import Factory, frozen

from harness.records.fields import Positive, Share

Maker = Literal["Harbor", "Inspect", "a table"]


@frozen(kw_only=True)
class ImportedArm:
    maker: Maker
    # The name of the reward or the scorer that gives each trial's score.
    part: str | None = None
    # By case: how many trials it has. The arms need not have the same cases.
    repeats: dict[str, Positive] = Factory(dict)
    # The mean that its own file states, where that may follow a rule of its own.
    stated_mean: Share | None = None


@frozen(kw_only=True)
class ImportedResults:
    arms: dict[str, ImportedArm]
    # The names under which the files have several versions of a task, by their checksums.
    versioned: tuple[str, ...] = ()
    # Whether those versions are one case all the same.
    matched_by_name: bool = False
