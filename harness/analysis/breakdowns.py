"""`report --by`: the arms' figures again, for each value of a key."""

import json
import re
from collections.abc import Callable, Mapping

from harness.analysis.arm_figures import ArmFigures, arm_figures
from harness.analysis.results import Results
from harness.analysis.statistics import Statistics
from harness.analysis.verified import VerifiedRun
from harness.base.errors import InputError
from harness.base.words import suggestion
from harness.records.corpus import Case
from harness.rules.run_files import UnavailableError
from harness.rules.trials import Trial

_OF_A_CASE = ("category", "tier", "split")
_METADATA = "metadata."
_NO_VALUE = "(none)"
_MOST_VALUES = 200


def break_down(
    run: VerifiedRun, key: str, by_arm: Mapping[str, Results], statistics: Statistics
) -> dict[str, dict[str, ArmFigures]]:
    """An arm is left out of a value that none of its trials has."""
    value_of, groups = _reader(run, key), dict[str, dict[str, list[Trial]]]()
    for arm, results in by_arm.items():
        for trial in results.trials:
            groups.setdefault(value_of(trial) or _NO_VALUE, {}).setdefault(arm, []).append(trial)
    if len(groups) > _MOST_VALUES:
        raise InputError(
            f"--by {key}: it has {len(groups):,} values, and a breakdown takes {_MOST_VALUES}; "
            "use `harness export --format csv` for more"
        )
    return {
        value: {
            arm: arm_figures(run.lock, arm, by_arm[arm].only(trials), statistics)
            for arm, trials in groups[value].items()
        }
        for value in sorted(groups, key=_in_natural_order)
    }


def _reader(run: VerifiedRun, key: str) -> Callable[[Trial], str | None]:
    lock = run.lock
    if key == "model":
        return lambda trial: lock.arms[trial.arm].runtime.model_at(trial.step)
    try:
        values = {name: _values(run.run_files.case(name)) for name in lock.prompts}
    except UnavailableError as error:
        raise InputError(f"--by {key} needs the corpus, which {lock.run_id} withholds") from error
    known = dict.fromkeys(name for of_case in values.values() for name in of_case)
    full = key if key in known else _METADATA + key
    if full not in known:
        names = dict.fromkeys(["model", *(name.removeprefix(_METADATA) for name in known)])
        raise InputError(f"--by {key}: no case of {lock.run_id} has it; {suggestion(key, names)}")
    return lambda trial: values[trial.case].get(full)


def _values(case: Case) -> dict[str, str]:
    metadata = case.metadata if isinstance(case.metadata, dict) else {}
    found = {name: getattr(case, name) for name in _OF_A_CASE}
    found |= {_METADATA + name: value for name, value in metadata.items()}
    return {
        name: value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in found.items()
        if value is not None
    }


def _in_natural_order(value: str) -> tuple[bool, list[str]]:
    """So that tier 2 comes before tier 10."""
    parts = re.split(r"([0-9]+)", value)
    return value == _NO_VALUE, [p.zfill(20) if n % 2 else p.lower() for n, p in enumerate(parts)]
