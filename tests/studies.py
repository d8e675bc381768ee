"""Studies of two arms, whose agent's results and costs follow from the case and the arm."""

import json

from support import merged, written_report

NEW_AGAINST_OLD = {"control": "old", "treatment": "new"}
METERED = {"tokens": 10_000_000, "tokens_per_call": 5000}


def numbered(count):
    return [
        {"id": f"c{n}", "question": f"Case {n}.", "expected": {"answer": "yes"}}
        for n in range(1, count + 1)
    ]


def study(shop, cases, code, **keys):
    """`code` has `case` and `new`. It sets `right` or `said`, and may set `tokens`."""
    shop.corpus(numbered(cases) if isinstance(cases, int) else cases)
    shop.agent(
        "asked, tokens, said = request(), 100, None\n"
        "case = int(asked['prompt'].split('Case ')[1].split('.')[0])\n"
        "new = asked['model'] == 'new'\n"
        f"{code}\n"
        "if tokens is not None: usage(tokens)\n"
        "answer(said or ('yes' if right else 'no'))"
    )
    arms = {name: {"runtime": {"model": name}} for name in ("old", "new")}
    plan = {"kind": "study", "arms": arms, "limits": {"calls": 1000, "seconds": 3000}}
    shop.plan(**merged(plan, keys))


def reported(shop, *options, run="r1", expect=0):
    """The statistics and the text of the report."""
    shop.cli("report", f"runs/{run}", *options, expect=expect)
    folder = shop.root / "reports" / run
    return json.loads((folder / "statistics.json").read_bytes()), written_report(shop, run)
