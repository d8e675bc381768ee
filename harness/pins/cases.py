"""The cases of a plan, with the files that they name and their prompts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from attrs import Factory, define, evolve

from harness.base import ceilings
from harness.base.digests import file_chunks, sha256
from harness.base.errors import InputError, Problem
from harness.base.paths import as_text, read_limited, resolve, shown
from harness.pins.collecting import PinSet
from harness.pins.sources import pin_source, size_problems
from harness.plans import prompts
from harness.plans.corpus import pattern_problems, read_corpus
from harness.plans.features import FEATURES
from harness.plans.features.base import Deal
from harness.plans.plan_file import PlanFile
from harness.plans.tables import unzipped
from harness.plans.written import refuse
from harness.records.corpus import Case, File
from harness.records.lock import Entry, Environment, Lock, Start, Tree
from harness.rules.trees import Starts, Supplied, expand, folders_of, shapes_of, with_arm_files
from harness.store.blobs import Input


class CaseError(InputError):
    """A refusal in its parts, since an importer's user wrote no corpus and needs another fix."""

    def __init__(self, where: str, key: str, problem: str, fix: str, code: str = "") -> None:
        super().__init__(f"{where}: {key}: {problem}; {fix}", code=code)
        self.key, self.problem = key, problem


@define(slots=False)
class Inputs:
    """The cases and all that their rooms are made of. Each step of pinning fills in its part."""

    # The corpus's file, and the digest of the cases as a run stores them.
    path: Path
    corpus_sha256: str = ""
    cases: dict[str, Case] = Factory(dict)
    # The cases that run, and how they are grouped.
    chosen: list[Case] = Factory(list)
    deal: Deal = Factory(Deal)
    # By `source`: its files, and its links, modes, times and empty folders if it has any.
    sources: dict[str, dict[str, Entry]] = Factory(dict)
    shapes: dict[str, Tree] = Factory(dict)
    # The lock that these inputs are pinned again for.
    earlier: Lock | None = None
    # By case and arm: the digest of the prompt.
    prompts: dict[str, dict[str, str]] = Factory(dict)
    # What a run stores before its first call, by digest.
    blobs: dict[str, Input] = Factory(dict)
    # By case: the digest of its commit's tree, and the part of that which a runtime may load.
    trees: dict[str, str] = Factory(dict)
    loadable: dict[str, Tree] = Factory(dict)
    # By arm, for those that have `files` or `remove`.
    arm_files: dict[str, Tree] = Factory(dict)
    # The repositories that the commits come from.
    checkouts: list[Path] = Factory(list)
    starts: dict[str, Start] = Factory(dict)
    environments: dict[str, Environment] = Factory(dict)

    @cached_property
    def trees_of(self) -> Starts:
        return Starts(self.sources, self.shapes, self.chunks)

    @cached_property
    def name(self) -> str:
        return shown(self.path)

    def where(self, case: Case) -> str:
        return f"{self.name}: case {case.id!r}"

    def resolve(self, written: str) -> Path:
        """A path that a case names."""
        return resolve(self.path.parent, written)

    def supplied(self, case: Case, arm: str) -> list[Supplied]:
        files = self.trees_of.supplied(case.files_in(arm))
        return with_arm_files(files, self.arm_files.get(arm))

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def chunks(self, digest: str) -> Iterable[bytes]:
        held = self.blobs[digest]
        if isinstance(held, Path):
            return file_chunks(held)
        return (held,) if isinstance(held, bytes) else held

    def keep(self, data: bytes) -> str:
        """Adds a blob for the run to store, and gives its digest."""
        digest = sha256(data)
        self.blobs[digest] = data
        return digest


def corpus_path(file: PlanFile) -> Path:
    return resolve(file.base, file.plan.data_set.path)


def arm_names(file: PlanFile, cases: Iterable[Case]) -> list[str]:
    return list(file.plan.arms) or corpus_arms(cases) or ["default"]


def corpus_arms(cases: Iterable[Case]) -> list[str]:
    return list(dict.fromkeys(arm for case in cases for arm in case.files_by_arm))


def load_cases(inputs: Inputs, pin_set: PinSet, file: PlanFile | None) -> None:
    """Reads the corpus, and pins it with every file that it names."""
    _pin_corpus(inputs, pin_set, file)
    for case in inputs.cases.values():
        for source in case.sources:
            if source not in inputs.sources:
                _pin_source(source, case, inputs, pin_set)
        if case.question_file:
            path = inputs.resolve(case.question_file)
            written = read_limited(path, ceilings.KEPT_BYTES)
            inputs.cases[case.id] = case.asking(as_text(written, shown(path)))
    inputs.deal = Deal(tuple((case.id,) for case in inputs.chosen))
    if file:
        for feature in FEATURES:
            inputs.deal = feature.deal(file, inputs.chosen) or inputs.deal
    left_out = set(inputs.deal.left_out)
    inputs.chosen = [inputs.cases[case.id] for case in inputs.chosen if case.id not in left_out]


def _pin_corpus(inputs: Inputs, pin_set: PinSet, file: PlanFile | None) -> None:
    place = f"{file.name}: corpus" if file else "the corpus"
    if not inputs.path.is_file():
        message = f"{place}: there is no file {inputs.name}; check the path"
        raise InputError(message, code="corpus-missing")
    # It is read before it is pinned, so that a corpus over the limit is refused at once.
    raw = read_limited(inputs.path, ceilings.CORPUS_BYTES)
    digest = sha256(raw)
    if pin_set.path("corpus", "", inputs.path, place).sha256 != digest:
        message = f"{place}: it changed while it was being read; try again"
        raise InputError(message, code="corpus-changing")
    data = unzipped(raw, inputs.name)
    if data is raw:
        inputs.corpus_sha256, inputs.blobs[digest] = digest, inputs.path
    else:
        inputs.corpus_sha256 = inputs.keep(data)
    del raw
    inputs.cases, inputs.chosen, converted = read_corpus(data, inputs.name, file)
    if converted is not None:
        del inputs.blobs[inputs.corpus_sha256]
        inputs.corpus_sha256 = inputs.keep(converted)


def _pin_source(source: str, case: Case, inputs: Inputs, pin_set: PinSet) -> None:
    tree = pin_source(source, inputs.path, pin_set, f"{inputs.where(case)}: source {source!r}")
    shape, earlier = evolve(tree, files={}), inputs.earlier
    if earlier and earlier.sources.get(source) == tree.files:
        # A checkout keeps neither times nor empty folders, and a room is made from the lock.
        shape = evolve(earlier.source_shapes.get(source, Tree()), links=tree.links)
    inputs.sources[source] = tree.files
    if shape != Tree():
        inputs.shapes[source] = shape
    folder = inputs.resolve(source)
    inputs.blobs |= {entry.sha256: folder / name for name, entry in tree.files.items()}


def check_expectations(inputs: Inputs) -> None:
    for case in inputs.chosen:
        if case.grader:
            for hidden in (case.grader.files, case.grader.solution):
                refuse(_room_problems(hidden, inputs), f"{inputs.where(case)}, grader")
        for key in ("pattern", "extract"):
            if pattern := getattr(case.expected, key, None):
                refuse(pattern_problems(pattern, f"expected.{key}"), inputs.where(case))


def write_prompts(file: PlanFile, inputs: Inputs, arms: Sequence[str]) -> None:
    """Checks the files of each room on the way, since a prompt may list them."""
    preambles = {arm: prompts.preamble(file, arm) for arm in arms}
    for case in inputs.chosen:
        inputs.prompts[case.id] = {}
        for arm, preamble in preambles.items():
            refuse(_room_problems(case.files_in(arm), inputs), f"{inputs.where(case)}, arm {arm}")
            files = inputs.supplied(case, arm)
            if case.repo and any(file.path.partition("/")[0] == ".git" for file in files):
                message = f"{inputs.where(case)}: `repo` makes its own .git; supply none"
                raise InputError(message, code="path-in-git")
            prompt = prompts.compose(file.plan, (*preamble, case.question), files)
            inputs.prompts[case.id][arm] = inputs.keep(prompt.encode())


def _room_problems(listed: Sequence[File], inputs: Inputs) -> Iterator[Problem]:
    files = expand(listed, inputs.sources)
    yield from size_problems([file.entry for file in files])
    shapes = list(shapes_of(listed, inputs.shapes))
    paths = [*(file.path for file in files), *(path for shape in shapes for path in shape.links)]
    for kind, names in (("path", paths), ("file id", [file.id for file in files])):
        for name, count in Counter(names).items():
            if count > 1:
                message = f"the {kind} {name!r} is repeated; give each file its own"
                yield Problem("repeated-file", "", message)
    empty = [path for shape in shapes for path in shape.empty_folders]
    folders = {".", *folders_of((*paths, *empty)), *empty}
    for path in sorted(folders.intersection(paths)):
        message = f"{path!r} needs a folder where there is a file; rename one"
        yield Problem("file-and-folder", "", message)
