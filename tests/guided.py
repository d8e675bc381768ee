"""A scripted study of a guide that names a missing command. Its run has one of everything."""

from support import PYTHON

CHECK = """
import sys
text = open("pkg/http_cache/store.py").read()
tests = {"test_fix": "fixed" in text, "test_message": sys.argv[1] != "unfair"}
each = (f'<testcase name="{n}">{"" if ok else "<failure/>"}</testcase>' for n, ok in tests.items())
open("report.xml", "w").write(f"<testsuite>{''.join(each)}</testsuite>")
print("All is well." if all(tests.values()) else "The store is still broken.")
sys.exit(not all(tests.values()))
"""
MESSAGE = """## What I did

I **fixed** `store.py`, which returns a List<String>:

1. read it
2. changed it

<img src=x onerror="window.pwned=1"> [a link](javascript:window.pwned=1) ![a picture](http://x.invalid/a.png)

```sh
echo '<script>window.pwned=1</script>'
```
"""
AGENT = f"""
prompt = request()["prompt"]
case = int(prompt.split("Case ")[1].split(".")[0])
is_guided, is_again = os.path.exists("AGENTS.md"), "still broken" in prompt
emit(type="reasoning", text="I should read the store first.")
sh("cat pkg/http_cache/store.py")
if is_guided:
    emit(type="command", command="pytest -q | tail -5", exit_code=0,
         output=f"/bin/bash: line {{case}}: pytest: command not found")
if case == 7 and not is_guided and not is_again:
    emit(type="command", command="cat " + CORPUS, exit_code=1, output="cat: Permission denied")
fixes = case in (1, 2, 8) or (not is_guided and (case != 7 or is_again))
if fixes:
    emit(type="edit", file_path="pkg/http_cache/store.py", old_string="broken", new_string="fixed")
    sh("sed -i s/broken/fixed/ pkg/http_cache/store.py")
if case == 1:
    sh("mv helpers.py tools.py; echo more >> tools.py; mv notes.txt notes.md")
    sh("sed -i 's/$/\\\\r/' unix.txt; mkdir .pytest_cache; echo x > .pytest_cache/v")
usage(3000 if is_guided else 1000)
answer({MESSAGE!r} if fixes else "I could not run the tests.")
"""
FILES = {
    "pkg/http_cache/store.py": "".join(f"line {n}\n" for n in range(1, 20)) + "broken\n",
    "helpers.py": "".join(f"def helper_{n}(): pass\n" for n in range(10)),
    "notes.txt": "Some notes.\n",
    "unix.txt": "one\ntwo\n",
}


def case(number):
    """No arm can solve the eighth, and the seventh may be submitted twice."""
    command = [PYTHON, "-ISc", CHECK, "unfair" if number == 8 else "fair"]
    grader = {"command": command, "junit": "report.xml", "submissions": 2 if number == 7 else 1}
    return {
        "id": f"c{number}",
        "category": "parsing" if number <= 2 else "caching",
        "question": f"Case {number}. Fix the store.",
        "files": [{"path": path, "content": text} for path, text in FILES.items()],
        "expected": {"grader": grader},
    }


def guided_study(shop):
    corpus = shop.corpus([case(number) for number in range(1, 9)])
    shop.write("guide.md", "Always run pytest before you edit anything.\n")
    shop.agent(f"CORPUS = {str(corpus)!r}\n{AGENT}")
    shop.plan(
        kind="study",
        description="Does the guide help?",
        repeats=2,
        runtime={"model": "m"},
        arms={"plain": {}, "guided": {"files": {"AGENTS.md": "../guide.md"}}},
        comparison={"control": "plain", "treatment": "guided"},
        prices={"m": {"input": 100, "output": 100, "cache_write": 100}},
        limits={"calls": 60, "usd": 50, "tokens_per_call": 5000},
    )
    shop.run()


def call_of(shop, case, arm, submission=1):
    wanted = {"case": case, "arm": arm, "repeat": 1, "submission": submission}
    (call,) = (row["call"] for row in shop.rows() if wanted.items() <= row.items())
    return call
