"""The corpus as a plan uses it: the chosen cases, their `source` files and their prompts."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import Factory, define, evolve

from harness.base import ceilings
from harness.base.digests import file_chunks, sha256, sha256_json
from harness.base.errors import InputError
from harness.base.paths import as_text, read_limited, shown
from harness.base.words import counted_noun, suggestion
from harness.integrity.blobs import Input
from harness.pins.collecting import PinSet
from harness.pins.sources import pin_source
from harness.plans import prompts
from harness.plans.corpus import check_pattern, checked_cases, parse_corpus, written_cases
from harness.plans.plan_file import PlanFile
from harness.plans.tables import is_table, path_to_records, read_records, unzipped
from harness.records.codec import encode
from harness.records.corpus import Case, File
from harness.records.lock import Entry, Environment, Lock, Start, Tree
from harness.rules.trees import Starts, Supplied, expand, folders_of, shapes_of, with_arm_files


class CaseError(InputError):
    """Its parts are kept apart for an importer, whose user wrote no corpus and has other mends."""

    def __init__(self, where: str, key: str, problem: str, mend: str) -> None:
        super().__init__(f"{where}: {key}: {problem}; {mend}")
        self.key, self.problem = key, problem


@define(slots=False)
class Inputs:
    path: Path
    # Of the cases as a run stores them.
    corpus_sha256: str = ""
    cases: dict[str, Case] = Factory(dict)
    chosen: list[Case] = Factory(list)
    # As the lock has them. Those that are left over are not among the chosen.
    teams: tuple[tuple[str, ...], ...] = ()
    left_over: tuple[str, ...] = ()
    sources: dict[str, dict[str, Entry]] = Factory(dict)
    shapes: dict[str, Tree] = Factory(dict)
    # The lock that these inputs are pinned again for.
    earlier: Lock | None = None
    prompts: dict[str, dict[str, str]] = Factory(dict)
    # What a run stores before its first call, by digest.
    blobs: dict[str, Input] = Factory(dict)
    # By case: the digest of its commit's tree, and the part of that which a runtime may load.
    trees: dict[str, str] = Factory(dict)
    loadable: dict[str, Tree] = Factory(dict)
    # By arm, for those that have `files` or `remove`.
    arm_files: dict[str, Tree] = Factory(dict)
    checkouts: dict[str, Path] = Factory(dict)
    starts: dict[str, Start] = Factory(dict)
    environments: dict[str, Environment] = Factory(dict)

    @cached_property
    def trees_of(self) -> Starts:
        return Starts(self.sources, self.shapes, self.chunks)

    def supplied(self, case: Case, arm: str) -> list[Supplied]:
        files = self.trees_of.supplied(case.files_in(arm))
        return with_arm_files(files, self.arm_files.get(arm))

    def where(self, case: Case) -> str:
        return f"{shown(self.path)}: case {case.id!r}"

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def chunks(self, digest: str) -> Iterable[bytes]:
        held = self.blobs[digest]
        if isinstance(held, Path):
            return file_chunks(held)
        return (held,) if isinstance(held, bytes) else held

    def keep(self, data: bytes) -> str:
        self.blobs[digest := sha256(data)] = data
        return digest


def corpus_path(file: PlanFile) -> Path:
    return Path(os.path.abspath(file.base / os.path.expanduser(file.plan.data_set.path)))


def _read_pinned(inputs: Inputs, pin_set: PinSet, place: str) -> bytes:
    if not inputs.path.is_file():
        raise InputError(f"{place}: there is no file {shown(inputs.path)}; check the path")
    # Read before it is pinned, so that a corpus over the limit is refused at once.
    raw = read_limited(inputs.path, ceilings.CORPUS_BYTES)
    digest = sha256(raw)
    if pin_set.path("corpus", "", inputs.path, place).sha256 != digest:
        raise InputError(f"{place}: it changed while it was being read; try again")
    data = unzipped(raw, shown(inputs.path))
    inputs.corpus_sha256 = digest if data is raw else sha256(data)
    inputs.blobs[inputs.corpus_sha256] = inputs.path if data is raw else data
    return data


def load_cases(inputs: Inputs, pin_set: PinSet, file: PlanFile | None) -> None:
    """Read the corpus, through the plan's templates if it has any."""
    place = f"{file.name}: corpus" if file else "the corpus"
    _read_cases(inputs, _read_pinned(inputs, pin_set, place), file, place)
    for case in inputs.cases.values():
        for source in case.sources:
            if source not in inputs.sources:
                _pin_source(source, case, inputs, pin_set)
        if case.question_file:
            path = inputs.path.parent / case.question_file
            written = read_limited(path, ceilings.KEPT_BYTES)
            inputs.cases[case.id] = case.asking(as_text(written, shown(path)))
    inputs.chosen = [inputs.cases[case.id] for case in inputs.chosen]
    if file and file.plan.team:
        _deal(inputs, file, file.plan.team.size)


def _deal(inputs: Inputs, file: PlanFile, size: int) -> None:
    if len(inputs.chosen) < size:
        raise file.error(
            "team.size",
            f"is more than the {counted_noun(len(inputs.chosen), 'chosen case')}; lower it",
        )
    ids = sorted(
        (case.id for case in inputs.chosen),
        key=lambda name: sha256_json([file.plan.seed, "team", name]),
    )
    dealt = len(ids) - len(ids) % size
    inputs.teams = tuple(tuple(ids[first : first + size]) for first in range(0, dealt, size))
    inputs.left_over = tuple(sorted(ids[dealt:]))
    inputs.chosen = [case for case in inputs.chosen if case.id not in inputs.left_over]


def _read_cases(inputs: Inputs, data: bytes, file: PlanFile | None, place: str) -> None:
    name = shown(inputs.path)
    path = path_to_records(data, name, file.plan.data_set.records) if file else ()
    if file and (case := file.plan.data_set.case) is not None:
        from harness.plans.case_templates import CaseTemplate  # Jinja is slow to import

        plan, where = file.plan, f"{file.name}: corpus.case"
        template = CaseTemplate(case, plan.seed, plan.grading.match, where)
        _keep_chosen(inputs, template.cases(read_records(data, name, path), name), file)
    elif is_table(name) or path:
        first = next(read_records(data, name, path), None)
        columns = first.columns if first else {}
        if not (file and path and "id" in columns):
            raise InputError(
                f"{place}: say how the records of {name} become cases, under [corpus.case], as in "
                f'question = "{{{{ question }}}}"; its columns are {", ".join(map(repr, columns))}'
            )
        _keep_chosen(inputs, written_cases(as_text(data, name), name, path), file)
    else:
        inputs.cases = parse_corpus(data, name)
        inputs.chosen = _chosen_cases(file, inputs.cases) if file else []


def _keep_chosen(inputs: Inputs, documents: Iterable[tuple[str, Any]], file: PlanFile) -> None:
    """The public file is pinned. What the run stores is the chosen cases that came of it."""
    name = shown(inputs.path)
    lines: dict[str, bytes] = {}

    def stored(placed: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        size = 0
        for place, document in placed:
            yield place, document
            line = lines[document["id"]] = encode(document) + b"\n"
            if (size := size + len(line)) > ceilings.CORPUS_BYTES:
                limit = ceilings.CORPUS_BYTES // ceilings.MB
                raise file.error("corpus.case", f"the cases come to over {limit} MB; split {name}")

    cases = checked_cases(stored(documents), name)
    inputs.cases = {case.id: case for case in _chosen_cases(file, cases)}
    del inputs.blobs[inputs.corpus_sha256]
    inputs.corpus_sha256 = inputs.keep(b"".join(map(lines.__getitem__, inputs.cases)))
    inputs.chosen = list(inputs.cases.values())


def arm_names(file: PlanFile, cases: Iterable[Case]) -> list[str]:
    return list(file.plan.arms) or corpus_arms(cases) or ["default"]


def corpus_arms(cases: Iterable[Case]) -> list[str]:
    return list(dict.fromkeys(arm for case in cases for arm in case.files_by_arm))


def write_prompts(file: PlanFile, inputs: Inputs, arms: Sequence[str], scratch: str | None) -> None:
    plan = file.plan
    for case in inputs.chosen:
        inputs.prompts[case.id] = {}
        for name in arms:
            arm, files = file.arm(name), inputs.supplied(case, name)
            _check_room(case.files_in(name), inputs, f"{inputs.where(case)}, arm {name}")
            if case.repo and any(f.path.partition("/")[0] == ".git" for f in files):
                raise InputError(f"{inputs.where(case)}: `repo` makes its own .git; supply none")
            exposure = arm.exposure or ("available" if scratch else None)
            folder = prompts.scratch_text(exposure, file.scratchpad_of(name), scratch)
            prompt = prompts.compose(
                (plan.instructions, arm.instructions, folder, case.question),
                files,
                as_json=plan.answer == "json",
                require_reads=plan.checks.reads == "required",
            )
            inputs.prompts[case.id][name] = inputs.keep(prompt.encode())


def check_expectations(inputs: Inputs) -> None:
    for case in inputs.chosen:
        if case.grader:
            for hidden in (case.grader.files, case.grader.solution):
                _check_room(hidden, inputs, f"{inputs.where(case)}, grader")
        for key in ("pattern", "extract"):
            if pattern := getattr(case.expected, key, None):
                check_pattern(pattern, f"{inputs.where(case)}: expected.{key}")


def _chosen_cases(file: PlanFile, cases: Mapping[str, Case]) -> list[Case]:
    plan = file.plan
    names = list(cases) if plan.cases is None else plan.cases
    for name in names:
        if name not in cases:
            raise file.error("cases", f"the corpus has no case {name!r}; {suggestion(name, cases)}")
    if len(set(names)) < len(names):
        raise file.error("cases", "a case is repeated; list each once, and use `repeats`")
    chosen = [cases[name] for name in names]
    for key, wanted in plan.where.items():
        values = (wanted,) if isinstance(wanted, str) else wanted
        known = {getattr(case, key) for case in chosen} - {None}
        if unknown := [value for value in values if value not in known]:
            mend = suggestion(unknown[0], sorted(known))
            raise file.error(f"where.{key}", f"no case has {unknown[0]!r}; {mend}")
        chosen = [case for case in chosen if getattr(case, key) in values]
    if not chosen:
        raise file.error("cases", "no case is chosen; remove the key to run them all")
    return _sample(file, chosen, plan.data_set.sample) if plan.data_set.sample else chosen


def _sample(file: PlanFile, cases: Sequence[Case], size: int) -> list[Case]:
    """Drawn by digest, so that a larger sample of the same seed holds the smaller one."""
    if size > len(cases):
        raise file.error("corpus.sample", f"there are only {len(cases):,} cases; lower it")
    ids = sorted((c.id for c in cases), key=lambda name: sha256_json([file.plan.seed, name]))
    drawn = set(ids[:size])
    return [case for case in cases if case.id in drawn]


def _pin_source(source: str, case: Case, inputs: Inputs, pin_set: PinSet) -> None:
    tree = pin_source(source, inputs.path, pin_set, f"{inputs.where(case)}: source {source!r}")
    shape = evolve(tree, files={})
    if (earlier := inputs.earlier) and earlier.sources.get(source) == tree.files:
        # A checkout keeps neither times nor empty folders, and a room is made from the lock.
        shape = evolve(earlier.source_shapes.get(source, Tree()), links=tree.links)
    inputs.sources[source] = tree.files
    inputs.shapes |= {source: shape} if shape != Tree() else {}
    folder = inputs.path.parent / source
    inputs.blobs |= {entry.sha256: folder / name for name, entry in tree.files.items()}


def _check_room(listed: Sequence[File], inputs: Inputs, where: str) -> None:
    files = expand(listed, inputs.sources)
    if len(files) > ceilings.ROOM_FILES or sum(f.entry.bytes for f in files) > ceilings.ROOM_BYTES:
        raise InputError(
            f"{where}: a room holds at most {ceilings.ROOM_FILES:,} files and "
            f"{ceilings.ROOM_BYTES // ceilings.MB} MB; supply less"
        )
    shapes = list(shapes_of(listed, inputs.shapes))
    paths = [*(file.path for file in files), *(path for shape in shapes for path in shape.links)]
    for kind, names in (("path", paths), ("file id", [file.id for file in files])):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"{where}: the {kind} {repeated[0]!r} is repeated; give each file its own"
            )
    empty = [path for shape in shapes for path in shape.empty_folders]
    if both := sorted({".", *folders_of((*paths, *empty)), *empty}.intersection(paths)):
        raise InputError(f"{where}: {both[0]!r} needs a folder where there is a file; rename one")
