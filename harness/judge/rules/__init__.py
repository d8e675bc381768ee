"""The judge's rules, one file for each revision, and the choice among them.

A revision never changes its meaning. A new meaning is a new file, such as `cost_v2.py` for
`cost-v2`, whose `RULE` is a subclass of the first revision's. Sentences are no part of a meaning.
"""

import pkgutil
import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import TypeVar, cast

from harness.errors import EvidenceError
from harness.graders import AnswerRule
from harness.judge.run_files import RunFiles
from harness.records.codec import UPGRADE
from harness.records.lock import Lock

R = TypeVar("R")
_REVISION = re.compile(r"(?P<role>[a-z][a-z0-9-]*)-v(?P<number>\d+)")
_GRADERS = "harness.graders"
_PACKAGES = ("harness.judge.rules", _GRADERS)


class Rule:
    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        self.lock = lock
        self.run_files = run_files


@cache
def _modules() -> dict[str, str]:
    return {
        revision: f"{package}.{module.name}"
        for package in _PACKAGES
        for module in pkgutil.iter_modules(import_module(package).__path__)
        if _REVISION.fullmatch(revision := module.name.replace("_", "-"))
    }


def newest(role: str) -> str:
    named = filter(None, map(_REVISION.fullmatch, _modules()))
    return max((int(found["number"]), found[0]) for found in named if found["role"] == role)[1]


def revision_for(role: str) -> str:
    """A role may be the name of one revision."""
    return role if role in _modules() else newest(role)


@cache
def answer_rules() -> tuple[str, ...]:
    """Each name that `match` takes."""
    revisions = [
        name
        for name, module in _modules().items()
        if module.startswith(_GRADERS) and issubclass(import_module(module).RULE, AnswerRule)
    ]
    return *dict.fromkeys(name.rpartition("-")[0] for name in revisions), *revisions


def require_known(revisions: Iterable[str]) -> None:
    if unknown := next((name for name in revisions if name not in _modules()), None):
        raise EvidenceError(f"this harness does not have the rule {unknown!r:.60}; {UPGRADE}")


def revision(name: str, kind: Callable[..., R]) -> Callable[..., R]:
    """The class of a revision, which must be a `kind`."""
    require_known([name])
    rule: type[R] = import_module(_modules()[name]).RULE
    if not issubclass(rule, cast("type", kind)):
        raise EvidenceError(f"the rule {name} is named where it does not belong")
    return rule


def in_force(lock: Lock, role: str, kind: Callable[..., R]) -> Callable[..., R]:
    if role not in lock.rules:
        raise EvidenceError(f"the lock names no rule for {role}")
    return revision(lock.rules[role], kind)
