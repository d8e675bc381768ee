"""Has pytest and unittest report each test. It runs in a grader's Python, from 3.7 on.

Python loads it from PYTHONPATH. Where an option such as -I prevents that, it is run as a script,
before the module or the script that was meant. A report is an empty file until its run has ended.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # `typing` would slow the start of every Python
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from types import FrameType
    from typing import Any

_HERE, _CWD = os.path.dirname(os.path.abspath(__file__)), os.path.abspath(os.curdir)
_REPORTS, _LAST_FILES = "HARNESS_TEST_REPORTS", "HARNESS_LAST_TEST_FILES"
_BY_SEVERITY = ("passed", "waived", "failed")
_RAISING_A_SKIP = ("__init__", "__call__", "skip", "skipTest", "xfail", "importorskip")


class _Report:
    """While one is open, a runner that a test starts makes none of its own."""

    def __init__(self, runner: str) -> None:
        self._folder = os.environ.pop(_REPORTS)
        self._path = os.path.join(self._folder, f"{runner}-{os.urandom(6).hex()}.json")
        self._outcomes: dict[str, str] = {}
        open(self._path, "x").close()

    def add(self, name: str, outcome: str) -> None:
        earlier = self._outcomes.get(name, "passed")
        self._outcomes[name] = max(earlier, outcome, key=_BY_SEVERITY.index)

    def close(self, *, finished: bool) -> None:
        import json

        os.environ[_REPORTS] = self._folder
        if finished:
            with open(self._path, "w") as file:
                json.dump(list(self._outcomes.items()), file)

    def withdraw(self) -> None:
        """For one that only watched code being loaded, which did not end the process."""
        os.environ[_REPORTS] = self._folder
        os.unlink(self._path)


def _mark(name: str) -> None:
    """A test may start a Python that cannot write there."""
    try:  # noqa: SIM105 (contextlib would slow the start of every Python)
        os.close(os.open(os.path.join(_HERE, name), os.O_WRONLY | os.O_CREAT))
    except OSError:
        pass


def _is_library(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    is_standard = path.startswith((os.path.dirname(os.__file__), "<frozen"))
    return is_standard or "/site-packages/" in path or "/dist-packages/" in path


def _is_a_test(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    inside = path[len(_CWD) :] if path.startswith(_CWD) else os.path.basename(path)
    names = (*inside.split("/"), frame.f_code.co_name)
    if any(name.lower().startswith(("test", "conftest", "setup")) for name in names):
        return True
    with open(os.path.join(_HERE, "hidden-files"), encoding="utf-8") as file:
        hidden = tuple(f"/{name}" for name in file.read().splitlines())
    return f"/{path}".endswith(("_test.py", *hidden))


def _watch_who_skips(exception: Any) -> None:
    """A test may skip itself. The code that it tests may not do that for it."""
    original = exception.__init__

    def noting(self: object, *args: object, **kwargs: object) -> None:
        frame = sys._getframe(1)
        while frame.f_back and _is_library(frame) and frame.f_code.co_name in _RAISING_A_SKIP:
            frame = frame.f_back
        # Only a runner calls a test that @skip decorates. A test would be calling other code.
        if frame.f_back and frame.f_code.co_name == "skip_wrapper":
            is_forced = not _is_library(frame.f_back)
        else:
            is_forced = not (_is_library(frame) or _is_a_test(frame))
        if is_forced:
            _mark("forced-skip")
        original(self, *args, **kwargs)

    exception.__init__ = noting


class _PytestPlugin:
    _report: _Report | None = None
    _interrupted = False

    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        report = _Report("pytest") if _REPORTS in os.environ else None
        raised = (yield).excinfo
        if report and not (raised and isinstance(raised[1], SystemExit)):
            report.withdraw()

    # As `pytest.hookimpl` would mark it, which cannot be imported yet.
    vars(pytest_load_initial_conftests).update(pytest_impl={"hookwrapper": True})

    def pytest_sessionstart(self, session: Any) -> None:
        if _REPORTS in os.environ:
            self._report = _Report("pytest")
            # One test that fails, or one file that cannot be imported, must not hide the others.
            session.config.option.maxfail = 0
            session.config.option.continue_on_collection_errors = True

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        """`import git` needs only some files' results, and no later test can change those."""
        last = os.environ.pop(_LAST_FILES, None)
        if last:
            names = {os.path.basename(path) for path in last.split("\n")}
            while items and os.path.basename(items[-1].nodeid.partition("::")[0]) not in names:
                items.pop()

    vars(pytest_collection_modifyitems).update(pytest_impl={"trylast": True})

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._add(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._add(report)

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True

    def pytest_internalerror(self) -> None:
        self._interrupted = True

    def pytest_unconfigure(self) -> None:
        if self._report:
            self._report.close(finished=not self._interrupted)

    def _add(self, report: Any) -> None:
        """Under the name that pytest's own JUnit report would give."""
        address, bracket, parameters = report.nodeid.partition("[")
        path, *inner = address.split("::")
        module = (path[:-3] if path.endswith(".py") else path).replace("/", ".")
        parts = [module, *inner]
        name = "::".join(filter(None, (".".join(parts[:-1]), parts[-1]))) + bracket + parameters
        outcome = {"skipped": "waived"}.get(report.outcome, report.outcome)
        if self._report and outcome in _BY_SEVERITY:  # a plugin may add others, such as "rerun"
            self._report.add(name, outcome)


def _watch_pytest(config: Any) -> None:
    original = config.PytestPluginManager.__init__

    def with_our_plugin(self: Any) -> None:
        original(self)
        self.register(_PytestPlugin())

    config.PytestPluginManager.__init__ = with_our_plugin


def _watch_pytests_skips(outcomes: Any) -> None:
    _watch_who_skips(outcomes.skip.Exception)
    _watch_who_skips(outcomes.xfail.Exception)


_OUTCOME_BY_METHOD = {
    "addSuccess": "passed",
    "addSkip": "waived",
    "addExpectedFailure": "waived",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
}


def _listen(result: Any, method: str, report: _Report) -> None:
    original = getattr(result, method)

    def noting(test: Any, *args: Any) -> Any:
        if method != "addSubTest" or args[-1] is not None:  # which is a part that passed
            name = test.id()
            owner, dot, own = name.rpartition(".")
            is_plain = dot and " " not in name
            report.add(f"{owner}::{own}" if is_plain else name, _OUTCOME_BY_METHOD[method])
        return original(test, *args)

    setattr(result, method, noting)


def _reporting(run: Callable[..., Any]) -> Callable[..., Any]:
    def reported(suite: object, result: Any, *args: Any, **kwargs: Any) -> Any:
        if _REPORTS not in os.environ:
            return run(suite, result, *args, **kwargs)
        report, finished = _Report("unittest"), False
        methods = [method for method in _OUTCOME_BY_METHOD if hasattr(result, method)]
        try:
            for method in methods:
                _listen(result, method, report)
            value, finished = run(suite, result, *args, **kwargs), True
            return value
        finally:
            for method in methods:
                delattr(result, method)
            report.close(finished=finished)

    return reported


def _noticing_an_exit(load: Callable[..., None]) -> Callable[..., None]:
    """Loading the tests imports the code that they test, which may end the process."""

    def noticed(*args: Any, **kwargs: Any) -> None:
        report = _Report("unittest") if _REPORTS in os.environ else None
        load(*args, **kwargs)
        if report:
            report.withdraw()

    return noticed


def _watch_unittest(unittest: Any) -> None:
    _watch_who_skips(unittest.SkipTest)
    unittest.TestSuite.run = _reporting(unittest.TestSuite.run)
    unittest.TestProgram.createTests = _noticing_an_exit(unittest.TestProgram.createTests)


_WATCHERS = {
    "unittest": _watch_unittest,
    "_pytest.config": _watch_pytest,
    "_pytest.outcomes": _watch_pytests_skips,
}


class _AfterImport:
    """It leaves alone a Python that imports no runner."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _WATCHERS else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def watched(module: Any) -> None:
            execute(module)
            _WATCHERS[name](module)

        loader.exec_module = watched
        return spec


def _load_the_one_that_we_hide() -> None:
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _run_what_was_meant() -> None:
    import runpy

    is_module = sys.argv[1] == "-m"
    del sys.argv[: 2 if is_module else 1]
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, _CWD if is_module else os.path.dirname(os.path.abspath(sys.argv[0])))
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


sys.path[:] = [folder for folder in sys.path if folder != _HERE]
sys.meta_path.insert(0, _AfterImport())
_mark("loaded")
if __name__ == "__main__":
    _run_what_was_meant()
else:
    _load_the_one_that_we_hide()
