"""Searching for users' regular expressions. None can hang a run, or its verifier."""

from collections.abc import Collection

from harness.errors import EvidenceError

# A search that ended in the run has far longer in a verifier, whose machine may be slow or busy.
PATIENT_SECONDS = 120.0


class Searches:
    """One row's searches. Whether one ended in time depends on the machine, so that is evidence.

    `timed_out` names those that ran out of time here. Those in `given_up` are not made again.
    """

    def __init__(self, seconds: float, given_up: Collection[str] = ()) -> None:
        self.timed_out: list[str] = []
        self._seconds = seconds
        self._given_up = given_up

    def matches_expected(self, pattern: str, text: str) -> bool | None:
        found = self.count("expected", pattern, text, first_only=True)
        return None if found is None else bool(found)

    def count(self, name: str, pattern: str, text: str, *, first_only: bool) -> int | None:
        if name in self._given_up:
            return None
        import regex  # it has time limits, and only plans with patterns pay for its import

        try:
            if first_only:
                return int(bool(regex.search(pattern, text, timeout=self._seconds)))
            return sum(1 for _ in regex.finditer(pattern, text, timeout=self._seconds))
        except TimeoutError:
            self.timed_out.append(name)
            return None
        except regex.error as error:
            raise EvidenceError(f"{pattern!r:.60} is no regular expression") from error
