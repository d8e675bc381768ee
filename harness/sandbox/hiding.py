"""What no isolated job may read, wherever it lies: answers, results and keys."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.integrity.keys import usual_key_path
from harness.integrity.layout import Layout
from harness.records.plan import Conditions


def hidden_from(runtime: Conditions, layout: Layout, answers: Iterable[Path] = ()) -> list[Path]:
    """`answers` are the corpus, the files that it names, and the repositories of its cases."""
    root = layout.root
    hidden = [root / "corpus", layout.runs, layout.reports, *layout.plans.glob("*.original")]
    # The project's history holds its corpus, and a built environment holds a case's commit.
    history = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
    hidden += _git_folders(history) if history else ()
    hidden += filter(None, (layout.key, usual_key_path(), layout.state, layout.data))
    for path in answers:
        hidden += [path, *_git_folders(path)]
    if runtime.reach != "machine" or not runtime.is_isolated:
        hidden.append(root)
    real = dict.fromkeys(path.resolve() for path in hidden)
    return [path for path in real if real.keys().isdisjoint(path.parents)]


def _git_folders(checkout: Path) -> Iterator[Path]:
    """A linked work tree or a submodule keeps its history elsewhere."""
    yield checkout / ".git"
    with suppress(OSError, ValueError):
        own = checkout / (checkout / ".git").read_text().removeprefix("gitdir:").strip()
        yield own
        common = (own / (own / "commondir").read_text().strip()).resolve()
        yield common.parent if common.name == ".git" else common
