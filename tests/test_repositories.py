"""Rooms that are made from a commit."""

import csv
import gzip
import json
import shutil

import pytest

from repositories import Link, Repository, shell_agent
from support import PLAN, program

FILES = {
    "app.py": "broken\n",
    "run.sh": "#!/bin/sh\necho ran\n",
    "docs/latest": Link("../app.py"),
    'docs/a b "c" é.txt': "odd\n",
    "logo.png": b"\x89PNG\0\xff",
    ".gitignore": "build/\n",
    ".gitattributes": "* text=auto\n*.png export-ignore\n",
}
MENDED = "grep -q mended app.py"


@pytest.fixture
def app(shop):
    made = Repository(shop)
    made.commit({"app.py": "an-earlier-secret\n"})
    made.commit(FILES)
    shop.corpus([made.case(MENDED)])
    return made


@pytest.mark.parametrize("isolation", ["process", "bubblewrap"])
def test_a_room_is_a_repository_with_that_one_commit_and_no_other_history(shop, app, isolation):
    program("bwrap")
    app.commit({"app.py": "mended, a-later-secret\n"})
    app.git("gc", "-q")
    (app.path / "uncommitted").write_text("")
    shell_agent(
        shop,
        """git status --porcelain; git rev-list --all --count; git rev-parse HEAD^{tree}
        git cat-file --batch-all-objects --batch | grep -ac secret; git fsck 2>&1
        ./run.sh; readlink docs/latest; echo mended > app.py; git diff --name-only
        git commit -qam done && git gc -q && echo committed""",
        {"isolation": isolation},
        repeats=2,
    )
    shop.run()
    tree = app.git("rev-parse", "HEAD~^{tree}")
    for row in shop.rows():
        assert row["answer"].split() == ["1", tree, "0", "ran", "../app.py", "app.py", "committed"]
        assert row["verdict"] == "correct"
    assert b"-secret" not in shop.stored_bytes()
    shutil.rmtree(app.path)
    assert "2 graders run again" in shop.cli("verify", "runs/r1", "--regrade").out
    shop.cli("export", "runs/r1")
    shop.cli("verify", next(shop.root.glob("**/r1*.tar*")))


def test_a_room_is_stored_as_its_difference_and_a_row_lists_only_what_was_read(shop, app):
    app.commit({f"lib/{number}.py": f"{number}\n" for number in range(300)})
    shop.corpus([app.case(f"{MENDED} && test ! -e lib/7.py -a ! -e docs -a -d empty")])
    shop.agent(
        "sh('cat app.py'); sh('echo mended > app.py; rm -r lib/7.py docs; mkdir empty'); answer('')"
    )
    shop.run()
    (row,) = shop.rows()
    assert (row["verdict"], row["unchanged"], list(row["reads"])) == ("correct", False, ["app.py"])
    assert row["reads"]["app.py"]["read"] == "confirmed"
    stored = json.loads(shop.blob(row["room"]))
    assert (list(stored["files"]), stored["removed"]) == (["app.py"], ["docs", "lib/7.py"])
    assert shop.check(regrade=True).ok
    shop.cli("report", "runs/r1")
    assert "mended" in (shop.root / "reports/r1/report.html").read_text()
    shop.cli("export", "runs/r1", "--format", "csv")
    (line,) = csv.DictReader((shop.root / "reports/r1.csv").read_text().splitlines())
    assert (line["files"], line["files_read"]) == ("0", "0")


def test_successive_commits_share_their_stored_files_and_each_room_is_its_own(shop, app):
    cases = []
    for number in range(4):
        app.commit({"n": str(number), f"only-{number}/f": "x", f"only-{number - 1}/f": None})
        check = f"test $(cat n) = {number} -a $(echo only-*) = only-{number}"
        cases.append(app.case(check, id=f"c{number}"))
    shop.corpus(cases)
    shell_agent(shop, "git status --porcelain")
    shop.run()
    assert [(row["verdict"], row["unchanged"]) for row in shop.rows()] == [("correct", True)] * 4
    assert "logo.png" not in json.dumps(shop.lock())
    blobs = [path.read_bytes() for path in (shop.root / "runs/r1/blobs").iterdir()]
    assert sum(b'"logo.png"' in blob for blob in blobs) == 1


def test_supplied_files_belong_to_the_commit_and_a_later_submission_goes_on(shop, app):
    files = [{"path": "app.py", "content": "start\n"}, {"path": "docs", "remove": True}]
    case = app.case("test $(wc -l < app.py) = 3", files=files)
    case["expected"]["grader"]["submissions"] = 2
    shop.corpus([case])
    shell_agent(shop, "echo $(git status --porcelain) $(git ls-files docs) .; echo more >> app.py")
    shop.run()
    seen = [(row["answer"].strip(), row["passed"]) for row in shop.rows()]
    assert seen == [(".", False), ("M app.py .", True)]
    assert shop.check(regrade=True).ok


def test_ignored_files_are_left_out_only_when_the_room_is_too_large_to_store(shop, app):
    check = f"{MENDED} && test -e build/out"
    shop.corpus([app.case(check, id=size, question=size) for size in ("1", "300M")])
    shell_agent(shop, "echo mended > app.py; mkdir build; truncate -s $(cat) build/out")
    shop.run()
    seen = [(row["verdict"], row["left_out"]) for row in shop.rows()]
    assert seen == [("correct", []), ("correct", ["build"])]
    checks = shop.cli("verify", "runs/r1", "--regrade", "--json", expect=None).json["checks"]
    assert [c["result"] for c in checks if "without build" in c["detail"]] == ["not_checked"]

    shop.corpus([app.case()])
    shell_agent(shop, "echo big >> .gitignore; truncate -s 300M big", run_id="r2")
    shop.run()
    assert shop.rows("r2")[0]["left_out"] == ["big"]


def test_a_submodule_and_an_lfs_pointer_are_refused_by_name_unless_they_are_removed(shop, app):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    app.commit({"weights.bin": pointer})
    app.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/lib")
    app.commit_staged()
    removed = []
    for path, kind in (("vendor/lib", "a submodule"), ("weights.bin", "a Git LFS pointer")):
        shop.corpus([app.case(files=removed)])
        assert f"'{path}' is {kind}" in shop.refusal()
        assert shop.problem() == "unsupported-in-repo"
        removed.append({"path": path, "remove": True})
    shop.corpus([app.case(files=removed)])
    shop.cli("freeze", PLAN)


@pytest.mark.parametrize(
    ("repo", "said"),
    [
        ({"commit": "main"}, "not a commit's full hash"),
        ({"commit": "--all"}, "no commit"),
        ({"commit": "0" * 40}, "no commit"),
        ({"path": "../../gone"}, "no such folder"),
        ({"path": "../../home"}, "not a git repository"),
    ],
)
def test_a_repo_that_names_no_commit_is_refused(shop, app, repo, said):
    case = app.case()
    shop.corpus([case | {"repo": case["repo"] | repo}])
    assert said in shop.refusal()
    assert shop.problem() == "bad-repo"


def test_later_commits_change_no_pin_but_a_missing_repository_blocks_the_run(shop, app):
    shop.approve()
    app.commit({"app.py": "later"})
    shop.cli("preflight", PLAN)
    shutil.rmtree(app.path)
    assert "no such folder" in shop.cli("run", PLAN, expect=3).err
    assert not shop.launches


def test_a_run_is_scored_again_without_its_repository(shop, app):
    shell_agent(shop, "echo fixed > app.py")
    shop.run()
    shop.corpus([app.case("grep -q fixed app.py && test -f logo.png && git diff | grep -q fixed")])
    shutil.rmtree(app.path)
    shop.cli("rescore", "runs/r1", "--corpus", "corpus/cases.json", "--as", "r2", "--yes")
    assert [shop.rows(run)[0]["verdict"] for run in ("r1", "r2")] == ["wrong", "correct"]
    shutil.rmtree(shop.root / "runs/r1")
    assert shop.check("r2", regrade=True).ok


def test_a_case_has_its_own_seconds(shop, app):
    shop.corpus([app.case(id="short"), app.case(id="long", seconds=60)])
    shell_agent(shop, "sleep 1.5", limits={"seconds_per_call": 0.3}, kind="study")
    shop.run(expect=None)
    verdicts = {row["case"]: row["verdict"] for row in shop.rows()}
    assert verdicts == {"short": "unfinished", "long": "correct"}


def test_a_chain_hands_on_the_agents_own_commits_and_an_export_can_withhold_the_source(shop, app):
    shop.corpus([app.case(expected=None)])
    script = "echo more >> app.py; git commit -qam step; git gc -q; git rev-list --count HEAD"
    shell_agent(shop, script, mode="chain", steps=3)
    shop.run()
    assert [row["answer"].strip() for row in shop.rows()] == ["2", "3", "4"]
    shop.cli("export", "runs/r1", "--withhold", "corpus", "--withhold", "outputs")
    archive = shop.root / "reports/r1.tar.gz"
    assert b"echo ran" not in gzip.decompress(archive.read_bytes())
    shop.cli("verify", archive, "--allow-withheld")


def test_a_supplied_folder_may_be_a_packed_repository_with_linked_programs(shop, app):
    app.commit({"node_modules/.bin/tool": Link("../../run.sh")})
    app.git("gc", "-q")
    shutil.copytree(app.path, shop.root / "corpus/app", symlinks=True)
    shop.corpus([app.case(repo=None, files=[{"path": ".", "source": "app"}])])
    shell_agent(shop, "node_modules/.bin/tool; git status --porcelain; git rev-list --count HEAD")
    shop.run()
    assert shop.rows()[0]["answer"].split() == ["ran", "3"]


def test_a_rescore_does_not_call_a_room_wrong_that_lacks_what_a_wrapped_grader_needs(shop, app):
    failure = "$(test -e build/out || echo '<failure/>')"
    case = app.case(f"echo \"<testsuite><testcase name='a'>{failure}</testcase></testsuite>\" > o")
    case["expected"]["grader"]["junit"] = "o"
    shop.corpus([case])
    shell_agent(shop, "mkdir build; truncate -s 300M build/out")
    shop.run()
    shop.cli("rescore", "runs/r1", "--yes", expect=4)
    before, after = shop.rows()[0], shop.rows("r1-rescored-1")[0]
    assert (before["verdict"], after["cause"]) == ("correct", "grader")
