"""Reports and exports of stored runs, made in this process, and the tables that plug into them."""

import re
from html import unescape

import pytest

from harness import Project
from harness.base.errors import InputError
from harness.cli.publish import export as export_command
from harness.exports.exporting import FORMATS, export
from harness.exports.reports import write_reports
from harness.integrity.layout import Layout
from harness.verify.policy import Trusted
from harness.views import features
from harness.views.blocks import Section, Text
from harness.views.features.extras import Feature
from harness.views.renderers import as_terminal
from harness.views.show import show_call
from support import FORMAT_2


def stored(name):
    """A stored run's folder, and the policy under which it verifies."""
    project = FORMAT_2 / name
    (seal,) = project.glob("runs/*/seal.json")
    return seal.parent, Trusted().policy(Layout(project, project), allow_withheld=True)


def details_and_page(name, folder):
    run, policy = stored(name)
    write_reports([run], policy, out=folder, default_folder=folder)
    return (folder / "DETAILS.md").read_text(), (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("team", "What passed between members, as measured"),
        ("swebench-rescored", "Verdicts that changed"),
        ("exec-with-patch", "Measured"),
    ],
)
def test_the_page_has_every_section_of_the_details(name, own, tmp_path):
    details, page = details_and_page(name, tmp_path)
    in_details = set(re.findall(r"^## (.*)", details, re.MULTILINE))
    on_page = set(map(unescape, re.findall("<h2>(.*?)</h2>", page)))
    assert own in in_details
    assert in_details <= on_page
    assert on_page - in_details <= {"Trials", "Teams", "Terms"}


def test_a_feature_is_one_class_and_one_entry_of_a_table(monkeypatch, tmp_path):
    class Weather(Feature):
        applies_to = staticmethod(lambda lock: True)

        def add_to_report(self, extras, run, analysis):
            extras.sections.append(Section("Weather", [Text("It rained.")]))

        def add_to_call(self, extras, row):
            extras.place["Sky"] = "overcast"

    monkeypatch.setattr(features, "FEATURES", (*features.FEATURES, Weather))
    details, page = details_and_page("refusal", tmp_path)
    shown = "\n".join(as_terminal(show_call(*stored("refusal"), 1).blocks))
    assert ("It rained." in details, "It rained." in page) == (True, True)
    assert ("overcast" in page, "overcast" in shown) == (True, True)


def test_the_command_offers_every_format_of_the_table():
    (option,) = (one for one in export_command.params if one.name == "form")
    assert list(option.type.choices) == list(FORMATS)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"form": "pdf"}, "unknown-format"),
        ({"form": "csv", "dry_run": True}, "only-for-an-archive"),
        ({"form": "csv", "by": "model"}, "only-for-latex"),
        ({"form": "latex", "by": "colour"}, "unknown-breakdown-key"),
        ({"form": "swebench"}, "no-swebench-instance"),
        ({"form": "atif"}, "not-a-folder"),
    ],
)
def test_an_export_that_cannot_be_made_has_a_code(options, code, tmp_path):
    run, policy = stored("refusal")
    (tmp_path / "file").write_text("kept")
    with pytest.raises(InputError) as raised:
        export([run], policy, None, out=tmp_path / "file", default_folder=tmp_path, **options)
    assert (raised.value.code, (tmp_path / "file").read_text()) == (code, "kept")


def test_a_checkouts_folder_may_start_from_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    run, _ = stored("changed-tests")
    done = Project(run.parents[1]).checkout(run, 1, "~/room", allow_withheld=True)
    assert (done.folder, any(done.folder.iterdir())) == (tmp_path / "room", True)
