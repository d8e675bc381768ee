"""The kept fixes as finished cases, each with the tests that it requires."""

import json
from collections.abc import Iterator, Sequence

from attrs import evolve

from harness.base.digests import sha256_json
from harness.records.corpus import Case
from harness.tools.importers.git.journal import Kept
from harness.tools.importers.git.steadiness import flaky_tests, required_tests
from harness.tools.importers.study import NewStudy

# A longer list of old tests goes in a file, or thousands of cases would not fit in a corpus.
_LONGEST_LIST = 200
# So many neighbours share one file, with the tests that they all require.
_CASES_TO_A_FILE = 25


def finished_cases(study: NewStudy, kept: Sequence[Kept]) -> Iterator[tuple[Case, Kept]]:
    """A case whose own tests turned out to be flaky is dropped here."""
    seen = [one.tried.seen for one in kept]
    flaky, required = flaky_tests(seen), list(required_tests(seen))
    for first in range(0, len(kept), _CASES_TO_A_FILE):
        group = slice(first, first + _CASES_TO_A_FILE)
        long_lists = [old for old in required[group] if len(old) > _LONGEST_LIST]
        common = frozenset.intersection(*long_lists) if long_lists else frozenset()
        for one, old in zip(kept[group], required[group], strict=True):
            own = sorted(one.tried.seen.own - flaky)
            if one.tried.seen.own and not own:
                study.drop(one.commit, "its own tests are flaky, as the runs of other cases showed")
                continue
            is_shared = len(common) > _LONGEST_LIST and common <= old
            grader = evolve(
                one.tried.grader,
                must_pass=(*own, *sorted(old - common if is_shared else old)),
                must_pass_file=_written(study, common) if is_shared else None,
                fail_to_pass=tuple(own),
            )
            yield one.case.with_grader(grader), one


def _written(study: NewStudy, tests: frozenset[str]) -> str:
    names = sorted(tests)
    place = f"{study.name}/old-tests/{sha256_json(names)[:12]}.json"
    path = study.staging / place
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(names, indent=0, ensure_ascii=False) + "\n", encoding="utf-8")
        study.add_file(place)
    return place
