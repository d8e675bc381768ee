"""What is left out of a room that holds too much."""

from hypothesis import given
from hypothesis import strategies as st

from harness.records.lock import Entry, Tree
from harness.rooms.folders import RoomLimits
from harness.rooms.surplus import surplus
from harness.rules.trees import folders_above

MB = 1_000_000
START = Tree(files=dict.fromkeys(["src/app.py", "data/a"], Entry(sha256="0" * 64, bytes=1)))
WORK = {"src/app.py": 900, "src/new.py": 500}


def test_a_large_file_goes_alone_and_its_folder_stays():
    sizes = WORK | {"out/big": 300 * MB, "out/answer.py": 10}
    assert surplus(sizes, START, RoomLimits()) == ["out/big"]


def test_a_new_folder_of_many_files_goes_whole():
    sizes = WORK | {f"build/{n}/o": 10 * MB for n in range(30)} | {"notes/a": 1}
    assert surplus(sizes, START, RoomLimits()) == ["build"]


def test_too_many_files_are_taken_from_the_most_crowded_folder():
    sizes = WORK | {f"data/{n}": 1 for n in range(20)}
    assert {path[:5] for path in surplus(sizes, START, RoomLimits(files=10))} == {"data/"}


PATHS = st.lists(st.sampled_from(["src", "a", "b"]), max_size=3).map(
    lambda parts: "/".join([*parts, "f"])
)


@given(st.dictionaries(PATHS, st.integers(0, 40 * MB)), st.integers(0, 9), st.integers(0, 90 * MB))
def test_what_stays_always_fits_and_nothing_goes_from_a_room_that_fits(sizes, files, size):
    limits = RoomLimits(files, size)
    gone = set(surplus(sizes, START, limits))
    kept = [n for path, n in sizes.items() if gone.isdisjoint((path, *folders_above(path)))]
    assert limits.admit(len(kept), sum(kept))
    assert bool(gone) != limits.admit(len(sizes), sum(sizes.values()))
