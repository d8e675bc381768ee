"""Searching images for answers, in a container of each. That is slow, so results are kept."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from attrs import evolve

from harness.approval.tries import Tries
from harness.base import ceilings
from harness.base.digests import sha256_json
from harness.base.disk import write_whole
from harness.integrity.layout import Layout
from harness.pins.leaks.places import Answers, Readable
from harness.pins.pinning import PinnedPlan
from harness.processes.capture import Head
from harness.processes.jobs import Job
from harness.processes.programs import SYSTEM_PATH
from harness.records.corpus import Case
from harness.records.lock import CALL_FOLDER, OWN, Environment, Leak, Lock
from harness.rooms.environments import Surroundings
from harness.sandbox.base import Access, Sandbox, SandboxError

_MOST_PRINTED = 200 * ceilings.MB
_SHORTEST_LINE = 12
# It prints the name and the text of each file that has one of the lines on its stdin. What git
# tracks in the working folder is the case's own start.
_SCRIPT = f"""
command -v grep >/dev/null && command -v head >/dev/null && command -v tr >/dev/null || exit 1
for top in /* /.[!.]*; do
    case $top in /proc | /sys | /dev | {OWN} | {CALL_FOLDER}) continue ;; esac
    [ -L "$top" ] || [ ! -e "$top" ] || set -- "$@" "$top"
done
grep -rIlFs -f - "$@" | while IFS= read -r file; do
    git -c safe.directory='*' ls-files --error-unmatch -- "$file" >/dev/null 2>&1 && continue
    printf '\\0%s\\0' "$file"
    head -c 20000000 "$file" | tr -d '\\000'
done
printf '\\0end'
"""


class _Image(NamedTuple):
    # The key of its environment, or "" for the image of an arm's runtime.
    key: str
    sandbox: Sandbox
    terms: Environment
    answers: Answers


def with_leaks_of_images(
    layout: Layout, pinned: PinnedPlan, progress: Callable[[str], None]
) -> Lock:
    lock, images = pinned.lock, list(_images(pinned))
    if not images:
        return lock
    leaks, unsearched = list(lock.leaks or ()), []
    with closing(Tries()) as tries:
        search = partial(_leaks_in, layout, tries, progress)
        for image, found in zip(images, tries.each(search, images, isolated=True), strict=True):
            if found is None:
                unsearched.append(image.key)
            leaks += found or ()
    return evolve(lock, leaks=tuple(leaks), unsearched=tuple(dict.fromkeys(unsearched)))


def _images(pinned: PinnedPlan) -> Iterator[_Image]:
    lock, inputs = pinned.lock, pinned.inputs
    cases: dict[str, list[Case]] = defaultdict(list)
    for case in inputs.chosen:
        cases[lock.start_of(case.id).environment or ""].append(case)
    sandboxes = [one.sandbox for one in pinned.runtimes.values() if one.sandbox.has_image]
    for key, sharers in cases.items():
        terms = lock.environments.get(key, Environment(name=""))
        by_image = {terms.image or sandbox.image: sandbox for sandbox in sandboxes}
        for image, sandbox in by_image.items():
            bare = evolve(terms, image=image, setup=(), network=(), hosts={}, services={})
            yield _Image(key, sandbox, bare, Answers.of(inputs, sharers))


def _leaks_in(
    layout: Layout, tries: Tries, progress: Callable[[str], None], image: _Image
) -> list[Leak] | None:
    """None if the image could not be searched."""
    # A benchmark's image is older than any corpus that was made of it.
    is_a_benchmarks = not image.terms.mounts_room
    answers = [one for one in image.answers.search.answers if one.cases or not is_a_benchmarks]
    lines = {line for one in answers for line in one.lines if len(line) >= _SHORTEST_LINE}
    if not lines:
        return []
    needles = [(one.cases, sorted(needle.hex() for needle in one.needles)) for one in answers]
    asked = sha256_json([image.key, image.terms.image, needles])
    kept = layout.state / "searched" / asked if layout.state else None
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(Path(kept or "").read_bytes(), type=list[Leak])
    progress(f"Searching the image {image.terms.name or str(image.terms.image)[:12]} for answers")
    if (files := _files_with(sorted(lines), image, tries)) is None:
        return None
    leaks = image.answers.leaks(files, "image", image.key, removes=False)
    with suppress(OSError):
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            write_whole(kept, msgspec.json.encode(leaks))
    return leaks


def _files_with(lines: list[str], image: _Image, tries: Tries) -> list[Readable] | None:
    printed = Head(_MOST_PRINTED)
    job = Job(
        argv=["sh", "-c", _SCRIPT],
        env={"PATH": SYSTEM_PATH, "LC_ALL": "C"},
        seconds=ceilings.CONTAINER_STEP_SECONDS,
        stdin="".join(f"{line}\n" for line in lines).encode(errors="replace"),
    )
    with suppress(SandboxError), tries.folder() as folder, tries.launcher() as launcher:
        site = image.sandbox.site(Surroundings.of(folder, image.terms), {})
        Path(site.around.room_here).mkdir()
        with site.open(Access(writes_room=False), launcher) as session:
            session.run(job, printed.feed, lambda _: None)
    if not printed.data.endswith(b"\0end"):
        return None
    parts = bytes(printed.data).split(b"\0")[1:-1]
    paths = (path.decode(errors="replace") for path in parts[::2])
    return list(zip(paths, parts[1::2], strict=False))
