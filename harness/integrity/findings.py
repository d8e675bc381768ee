"""What each check of a run found."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, get_args

from harness.base.errors import EvidenceError

# From the best to the worst.
Result = Literal["pass", "attested", "not_checked", "fail"]


class Finding(NamedTuple):
    """What one check found. A failure has the `code` of its error."""

    result: Result
    detail: str
    code: str | None = None

    def also(self, *others: "Finding | None") -> "Finding":
        """All the findings as one, with the worst of their results."""
        found = [self, *filter(None, others)]
        worst = max(found, key=lambda one: get_args(Result).index(one.result))
        return worst._replace(detail="; ".join(one.detail for one in found))


class UnreadableError(EvidenceError):
    """A part of the run cannot be read. That fails its `owner`, whichever check needed the part."""

    def __init__(self, owner: str, problem: EvidenceError) -> None:
        super().__init__(str(problem), code=problem.code)
        self.owner = owner


@contextmanager
def owned_by(check: str) -> Iterator[None]:
    """Makes a problem with the evidence in this block the failure of that check."""
    try:
        yield
    except UnreadableError:
        raise
    except EvidenceError as error:
        raise UnreadableError(check, error) from error


class Findings(dict[str, Finding]):
    """Each check's finding, by its name. A check that could not be finished has none."""

    def add(self, check: str, finding: Finding | None) -> None:
        """A check's first failure stands, whatever is found afterwards."""
        if finding and not self.has_failed(check):
            self[check] = finding

    def fail(self, check: str, error: EvidenceError) -> None:
        owner = error.owner if isinstance(error, UnreadableError) else check
        self.add(owner, Finding("fail", str(error), error.code))

    def has_failed(self, check: str) -> bool:
        return check in self and self[check].result == "fail"
