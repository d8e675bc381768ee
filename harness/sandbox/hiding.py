"""What no isolated job may read, wherever it lies: answers, results and keys."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from harness.base.paths import resolve
from harness.integrity.keys import usual_key_path
from harness.integrity.layout import Layout
from harness.records.corpus import Case
from harness.sandbox.base import Sandbox

# Hiding each of more would slow every call, so the folders that hold them are hidden instead.
_MOST_SOURCES = 20


def answers_of(corpus: Path, cases: Iterable[Case]) -> list[Path]:
    """Where the expected answers, the hidden tests and the fixes lie."""
    folder, written, repositories = corpus.parent, set(), set()
    for case in cases:
        written.update(case.sources)
        if case.repo:
            repositories.add(case.repo.path)
    sources = {resolve(folder, source) for source in written}
    if len(sources) > _MOST_SOURCES:
        inside = {path for path in sources if folder in path.parents}
        sources = (sources - inside) | {
            folder / path.relative_to(folder).parts[0] for path in inside
        }
    answers = [corpus, *sorted(sources), *_history_of(corpus.resolve().parent)]
    for repository in sorted(repositories):
        path = resolve(folder, repository).resolve()
        answers += [path, *_history_of(path), *_work_trees_of(path)]
    return answers


def hiding(sandbox: Sandbox, layout: Layout, answers: Iterable[Path]) -> Sandbox:
    """The sandbox, once it knows what to hide."""
    root = layout.root.resolve()
    # A built environment, in the store, holds one of the cases' commits.
    hidden = [*answers, *filter(None, (layout.key, usual_key_path(), layout.state, layout.data))]
    hidden += [*_history_of(root), *layout.plans.glob("*.original")]
    # A replica may lie in its original's project, and a work tree has the files of its siblings.
    others = (Layout(folder, folder) for folder in (*root.parents, *_work_trees_of(root)))
    for project in (layout, *(other for other in others if os.path.exists(other.signers))):
        hidden += [project.root / "corpus", project.runs, project.reports]
    if sandbox.runtime.reach != "machine" or not sandbox.is_isolated:
        hidden.append(root)
    real = dict.fromkeys(path.resolve() for path in hidden)
    # What lies in the project stays listed, since the project may be shown again.
    covering = real.keys() - {root, *root.parents}
    outermost = tuple(path for path in real if covering.isdisjoint(path.parents))
    return evolve(sandbox, hidden=outermost, project=root)


def _checkout_of(path: Path) -> Path | None:
    return next((one for one in (path, *path.parents) if os.path.exists(one / ".git")), None)


def _history_of(path: Path) -> Iterator[Path]:
    """The git folders of the checkout that holds a path. The last has the objects."""
    if (checkout := _checkout_of(path)) is None:
        return
    yield checkout / ".git"
    with suppress(OSError, ValueError):  # a linked work tree or a submodule names another
        own = checkout / (checkout / ".git").read_text().removeprefix("gitdir:").strip()
        yield own
        yield (own / (own / "commondir").read_text().strip()).resolve()


def _work_trees_of(path: Path) -> Iterator[Path]:
    if (checkout := _checkout_of(path)) is None:
        return
    yield checkout
    *_, common = _history_of(checkout)
    if common.name == ".git":
        yield common.parent
    for pointer in common.glob("worktrees/*/gitdir"):
        with suppress(OSError, ValueError):
            yield (pointer.parent / pointer.read_text().strip()).parent
