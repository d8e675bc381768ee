"""A study whose grader needs what a set-up built, and the ways in which that gets lost."""

import shutil

from repositories import Repository, shell_agent
from support import PLAN, wait_for

# No two builds are the same, as with any real installer.
SET_UP = [
    "mkdir -p $HARNESS_ENV/bin deps",
    "printf '#!/bin/sh\\ncat %s/word\\n' $HARNESS_ENV > $HARNESS_ENV/bin/say",
    "chmod +x $HARNESS_ENV/bin/say",
    'echo "${WORD:-mended}" > $HARNESS_ENV/word; echo left > deps/lib',
    "cat /proc/sys/kernel/random/uuid > $HARNESS_ENV/built-at",
]
GRADER = {
    "command": ["sh", "-c", 'test -f deps/lib && test "$(cat app.txt)" = "$(say)"'],
    "solution": [{"path": "app.txt", "content": "mended\n"}],
}


MIXED = {"easy": "correct", "hard": "wrong"}


def study(shop, runtime=None, grader=GRADER, *, stops=False, **environment):
    """Run two cases, of which the agent mends one. A run that `stops` is left open."""
    app, cases = Repository(shop), []
    for name in MIXED:
        app.commit({"app.txt": f"{name}\n", "AGENTS.md": "Be brief.\n"})
        cases.append(app.case(id=name, expected={"grader": grader}))
    shop.corpus(cases)
    started, go = shop.folder / "started", shop.folder / "go"
    waits = f"test -e {go} || {{ touch {started}; sleep 60; }}; " if stops else ""
    environments = {"default": {"setup": SET_UP, "inputs": []} | environment}
    script = f"{waits}grep -q easy app.txt && say > app.txt; true"
    shell_agent(shop, script, runtime, kind="study", environments=environments)
    if not stops:
        shop.run()
        return app
    running = shop.start("run", PLAN, "--approve", "--yes")
    wait_for(started.exists)
    running.terminate()
    assert running.wait(20) == 4
    go.touch()
    return app


def store(shop):
    return shop.home / ".local/share/harness"


def builds(shop):
    return sorted(path.parent for path in store(shop).glob("environments/*/built.json"))


def lose_the_store(shop):
    shutil.rmtree(store(shop))


def verdicts(shop, run="r1"):
    return {row["case"]: row["verdict"] for row in shop.rows(run) if row["counted"]}


def regraded(shop, *options, run="runs/r1", expect=0):
    """The result and the detail of the check on verdicts."""
    found = shop.cli("verify", run, "--regrade", "--json", *options, expect=expect).json
    (check,) = (check for check in found["checks"] if check["name"] == "verdicts")
    return check["result"], check["detail"]
