"""The targets for opening the report of a large run, from a file, in a real browser."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Browser, sync_playwright

from harness import Project
from small_cases import study
from timing import HARNESS, Line, medians, run, timed

STEPS = 100
TALKER = f"""
import json, os
def emit(**event): print(json.dumps(event))
for step in range({STEPS}):
    emit(type="usage", input_tokens=1000, output_tokens=10)
    emit(type="message", text=f"I will now take step {{step}}.")
    lines = (os.urandom(40).hex() for _ in range(25))
    emit(type="command", command=f"step {{step}}", exit_code=0, output="\\n".join(lines))
emit(type="answer", text=open("a.txt").read())
"""


def large_reports() -> Iterator[Line]:
    arms = {"old": {}, "new": {"instructions": "Be brief."}}
    yield from _opening("20,000 trials", study(10_000, arms=arms, concurrency=2))
    talker = {"adapter": "external", "executable": sys.executable, "args": ["-S", "-c", TALKER]}
    long = study(500, talker, arms=arms, concurrency=2, keep={"transcripts": True})
    yield from _opening(f"1,000 trajectories of {STEPS} commands", long)
    yield _searching(long)


def _searching(root: Path) -> Line:
    """The run is reported already. The word is in one step of each trial."""
    word = "take step 57."
    by_command, megabytes = timed(HARNESS, "-C", root, "search", "runs/r", word)
    began = time.perf_counter()
    found = len(Project(root).search("runs/r", word).matches)
    by_api = time.perf_counter() - began
    verifying, _ = timed(HARNESS, "-C", root, "verify", "runs/r")
    address = f"{(root / 'reports/r/report.html').resolve().as_uri()}#{urlencode({'find': word})}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        on_the_page = _seconds_until(browser, address, f"text=Found {found:,} steps")
    measured = (
        f"{by_command:.1f} s and {megabytes:.0f} MB by the command, of which {verifying:.1f} s is "
        f"verifying; {by_api:.1f} s by the API; {on_the_page:.1f} s on the page"
    )
    return Line("a search of those trajectories", measured, "a match in each", found == 1000)


def _opening(work: str, root: Path) -> Iterator[Line]:
    run(root)
    writing, megabytes = timed(HARNESS, "-C", root, "report", "runs/r")
    page = (root / "reports/r/report.html").resolve()
    row = json.loads((root / "runs/r/rows.jsonl").read_bytes().splitlines()[-1])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        grid, trial = medians(
            partial(_seconds_until, browser, page.as_uri(), "#grid button"),
            partial(
                _seconds_until,
                browser,
                f"{page.as_uri()}#call={row['call']}",
                f"dialog pre:has-text('{row['answer'][:9]}')",
            ),
        )
    whole = sum(path.stat().st_size for path in page.parent.rglob("*")) / 1e6
    measured = (
        f"the grid in {grid:.2f} s, a linked trial in {trial:.2f} s; a page of "
        f"{page.stat().st_size / 1e6:.1f} MB, and {whole:.0f} MB in all; "
        f"written in {writing:.0f} s with {megabytes:.0f} MB"
    )
    yield Line(f"a report of {work}", measured, "under 2 s", max(grid, trial) < 2)


def _seconds_until(browser: Browser, address: str, selector: str) -> float:
    with browser.new_context() as context:
        page, began = context.new_page(), time.perf_counter()
        page.goto(address)
        page.locator(selector).first.wait_for()
        return time.perf_counter() - began
