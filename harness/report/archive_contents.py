"""Which of a run's files go into an archive, and which are withheld."""

from collections.abc import Collection, Iterator
from itertools import chain

from attrs import frozen

from harness.records.statements import Withholdable
from harness.report.verified import HALTED, VerifiedRun
from harness.store import layout, references

_RECORDS = "records"


@frozen(kw_only=True)
class Part:
    """One kind of a run's files. `names` are those that the plan knows them by."""

    run_id: str
    kind: str
    withheld: bool
    files: int
    bytes: int
    names: tuple[str, ...]


def _of_inputs(run: VerifiedRun) -> list[references.Reference]:
    return [
        *references.of_lock(run.lock, run.run_files.tree_unless_withheld),
        *references.of_project(run.lock, run.folder.project()),
    ]


def contents_of(run: VerifiedRun, withheld: Collection[str]) -> Iterator[Part]:
    """Each file counts once, under the first kind that refers to it."""
    tree = run.run_files.tree_unless_withheld
    kinds: dict[str, str] = {}
    for referred_as, digest in chain(
        _of_inputs(run), *(references.of_row(r, tree) for r in run.rows)
    ):
        kinds.setdefault(digest, referred_as or _RECORDS)
    sizes: dict[tuple[str, bool], list[int]] = {}
    for name in file_names(run):
        digest = name.removeprefix(f"{layout.BLOBS}/")
        kind = _RECORDS if digest == name else kinds.get(digest, "halted")
        size = 0 if digest in run.withheld else run.folder.file(name).stat().st_size
        sizes.setdefault((kind, digest in withheld), []).append(size)
    project = run.folder.project()
    named: dict[tuple[str, bool], list[str]] = {}
    for file in project.files.values() if project else ():
        for inner, entry in file.stored.files.items() if file.stored else ():
            part = kinds[entry.sha256], entry.sha256 in withheld
            named.setdefault(part, []).append(file.path_of(inner))
    for (kind, is_withheld), listed in sorted(sizes.items(), key=lambda part: part[0][::-1]):
        yield Part(
            run_id=run.lock.run_id,
            kind=kind,
            withheld=is_withheld,
            files=len(listed),
            bytes=sum(listed),
            names=tuple(dict.fromkeys(named.get((kind, is_withheld), ()))),
        )


def file_names(run: VerifiedRun) -> list[str]:
    token = [layout.SEAL_TOKEN] if (run.folder.path / layout.SEAL_TOKEN).exists() else []
    return sorted((*run.folder.seal().subjects, layout.SEAL, *token))


def to_withhold(
    run: VerifiedRun, asked: Collection[Withholdable], publish_private: bool
) -> dict[str, Withholdable]:
    chosen = dict(run.withheld)
    private: dict[str, Withholdable] = {}
    of_lock = _of_inputs(run)
    inputs = {digest for kind, digest in of_lock if kind == "corpus"}
    inputs.update(digest for kind, digest in of_lock if kind is None)
    public = set(inputs)
    # A script may also be a file of a room, without which the room's checks would be lost.
    chosen |= {
        digest: kind
        for kind, digest in of_lock
        if kind and kind in asked and (kind != "scripts" or digest not in inputs)
    }
    for row in run.rows:
        for kind, digest in references.of_row(row, run.run_files.tree_unless_withheld):
            if kind and kind in asked and digest not in inputs:
                chosen.setdefault(digest, kind)
            elif row.cause in HALTED:
                private[digest] = "halted"
            elif kind == "transcripts" and run.lock.arms[row.arm].replica:
                private[digest] = "transcripts"
            else:
                public.add(digest)
    if asked:  # what a lost call left is of no known kind, so it may be of the kind asked for
        named = {
            *chosen,
            *private,
            *public,
            *(digest for _, digest in of_lock),
        }
        blobs = (
            digest
            for name, digest in run.folder.seal().subjects.items()
            if name.startswith(layout.BLOBS)
        )
        chosen |= {digest: "halted" for digest in blobs if digest not in named}
    if not publish_private:
        chosen |= {digest: kind for digest, kind in private.items() if digest not in public}
    return dict(sorted(chosen.items()))
