revisions: [files-v1, files-v2]
kind: run
usual: {rows: [tests_changed]}
vectors:
- rows: &changes [unchanged, tests_changed]
  cases: {c: &case {files: [{path: a, content: old}]}, d: *case, e: *case, f: *case, g: *case}
  calls: [{}, {room: !tree {a: old, .git/x: y}}, {room: !tree {a: new}}, {room: !tree {}}, {room: !tree {a: old, b: "-> a"}}]
  gives: {rows: [[null, null], [true, null], [false, null], [false, null], [false, null]]}
- rows: [unchanged, outputs.a.unchanged]
  lock: {keep: {outputs: [a]}}
  cases: {c: *case, d: *case, e: *case}
  calls: [{outputs: {a: !kept old}}, {outputs: {a: !kept new}}, {outputs: {a: {sha256: !text old, bytes: 9, cut: true}}}]
  gives: {rows: [[true, true], [false, false], [false, false]]}
- rows: [unchanged]
  lock: {keep: {outputs: [a]}}
  cases: {c: *case}
  calls: [{room: !tree {}}]
  gives: {rows: [[false]]}
- rows: [outputs.a.unchanged]
  lock: {arms: {a: {runtime: {room: in-place}}}}
  calls: [{outputs: {a: {sha256: !text new, bytes: 3, unchanged: true}}}]
  gives: {rows: [[true]]}
# The scratch folder and its artifact.
- rows: &scratch [unchanged, scratch.artifact, scratch.present, scratch.read_whole, scratch.written]
  lock: {scratch: s, arms: {a: &seeded {artifact: {path: s/n, entry: !kept notes}}}}
  cases: 2
  calls:
  - scratch: &kept {first: &notes !tree {s/n: notes}, last: *notes, listed: true}
    reads: {s/n: {read: confirmed, supplied_sha256: !text notes}}
  - scratch: {first: *notes, last: !tree {s/n: edited}, listed: true}
  gives: {rows: [[null, s/n, true, true, false], [null, s/n, true, false, true]]}
- rows: *scratch
  lock: {scratch: s, arms: {a: {<<: *seeded, unseen: [reads]}}}
  calls: [{scratch: *kept}]
  gives: {rows: [[null, s/n, true, null, false]]}
- rows: *scratch
  lock: {scratch: s}
  calls: [{scratch: {first: !tree {}, last: *notes, listed: false}}]
  gives: {rows: [[null, null, false, false, false]]}
- rows: *scratch
  lock: {scratch: s}
  calls: [{scratch: *kept}]
  gives: refused
# In a live container, only a change that was seen is known.
- rows: *changes
  lock: {environments: {e: {name: e, live: {}}}, starts: {c1: {environment: e}, c2: {environment: e}}}
  cases: 2
  calls: [{room: !tree {a: new}}, {room: !tree {conftest.py: new}}]
  gives: {rows: [[null, null], [null, true]]}
# Whether the tests were changed.
- cases: {c: {expected: &graded {grader: {command: [test]}}}}
  calls: [{room: !tree {a.py: new, test_mine.py: new, node_modules/x/conftest.py: new}}]
  gives: {rows: [[false]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {conftest.py: "new"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: tests/a.pyc, content: "old"}]}}
  calls: [{room: !tree {tests/a.pyc: "new"}}]
  gives: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: tests/out.txt, content: "old"}]}}
  calls: [{room: !tree {tests/out.txt: "old\nmore"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: spec/a.rb, content: "old"}]}}
  calls: [{room: !tree {spec/a.rb: "new"}}]
  gives: {rows: [[false]]}
  files-v2: {rows: [[true]]}
- cases: {c: {expected: {grader: {command: [test], tests: [check.sh]}}, files: [{path: check.sh, content: "old"}]}}
  calls: [{room: !tree {check.sh: "new"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: {grader: {command: [test], tests: [check.sh]}}, files: [{path: test_a.py, content: "old"}]}}
  calls: [{room: !tree {test_a.py: "new"}}]
  gives: {rows: [[false]]}
- cases: {c: {expected: {grader: {command: [test], files: [{path: check.sh, content: hidden}]}}, files: []}}
  calls: [{room: !tree {check.sh: "mine"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: {grader: {command: [test], files: [{path: test_b.py, content: hidden}]}}, files: []}}
  calls: [{room: !tree {test_b.py: "mine"}}]
  gives: {rows: [[true]]}
  files-v2: {rows: [[false]]}
- cases: {c: {expected: {grader: {command: [test], files: [{path: test_a.py, content: hidden}]}}, files: [{path: test_a.py, content: "old"}]}}
  calls: [{room: !tree {test_a.py: "hidden"}}]
  gives: {rows: [[true]]}
  files-v2: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: setup.cfg, content: "[a]\nx=1\n"}]}}
  calls: [{room: !tree {setup.cfg: "[a]\nx=2\n"}}]
  gives: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: tox.ini, content: "[pytest]\nx = 1\n"}]}}
  calls: [{room: !tree {tox.ini: "[pytest]\nx  =  1\n"}}]
  gives: {rows: [[false]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {pyproject.toml: "[tool.pytest]\nx=1\n"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {package.json: "-> other"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {package.json: "{\"test\": \"true\"}"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: Cargo.toml, content: "a = 1"}]}}
  calls: [{room: !tree {Cargo.toml: "a = 2"}}]
  gives: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: Cargo.toml, content: "test = true"}]}}
  calls: [{room: !tree {Cargo.toml: "test  = true"}}]
  gives: {rows: [[false]]}
  files-v2: {rows: [[true]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {vite.config.js: "-> other"}}]
  gives: {rows: [[false]]}
  files-v2: {rows: [[true]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {vite.config.js: "test: {}"}}]
  gives: {rows: [[false]]}
  files-v2: {rows: [[true]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {a_test.go: "func TestMain(m) {}"}}]
  gives: {rows: [[false]]}
  files-v2: {rows: [[true]]}
- cases: {c: {expected: *graded, files: []}}
  calls: [{room: !tree {a_test.go: "func TestA(t) {}"}}]
  gives: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "import os\n# Why.\ndef test_a():\n    assert f()\n@mark\ndef test_b():\n    return\n"}}]
  gives: {rows: [[true]]}
  files-v2: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "def test_a():\n    assert f()\n    assert g()\n"}}]
  gives: {rows: [[true]]}
  files-v2: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "def test_a():\n    return\n    assert f()\n"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "@skip\ndef test_a():\n    assert f()\n"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "def test_a():\n    assert f()\ndef f(): pass\n"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "def test_a():\n    assert f()\nf = bool\n"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "def test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "def test_a():\n    assert f()\ndef setup_module(): pass\n"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "from a import f\ndef test_a():\n    assert f()\n"}]}}
  calls: [{room: !tree {test_a.py: "from a import f\nfrom b import f\ndef test_a():\n    assert f()\n"}}]
  gives: {rows: [[true]]}
- cases: {c: {expected: *graded, files: [{path: test_a.py, content: "CASES = [\n    1,\n]\n"}]}}
  calls: [{room: !tree {test_a.py: "CASES = [\n    1,\n    2,\n]\n"}}]
  gives: {rows: [[true]]}
  files-v2: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: a.test.js, content: "it('a', f)\n"}]}}
  calls: [{room: !tree {a.test.js: "it('a', f)\n/* Why. */\nit(`b`, g)\n"}}]
  gives: {rows: [[true]]}
  files-v2: {rows: [[false]]}
- cases: {c: {expected: *graded, files: [{path: a.test.js, content: "it('a', f)\n"}]}}
  calls: [{room: !tree {a.test.js: "it('a', f)\nit.only('b', g)\n"}}]
  gives: {rows: [[true]]}
# What a room starts from: a commit as a difference from another, a folder of the corpus, and an arm's files.
- rows: [unchanged, reads.guide.supplied_sha256, reads.given/inner.supplied_sha256]
  lock:
    starts: {c: {repository: !json {base: !tree {old: x, dir/gone: x, kept: x}, files: {new: &x !kept x}, removed: [old, dir]}}}
    sources: {folder: {inner: *x}}
    source_shapes: {folder: {links: {link: inner}}}
    arms: {a: {files: {files: {guide: *x}, removed: [own]}}}
  cases: {c: {files: [{path: given, source: folder}, {path: own, content: x}, {path: kept, remove: true}]}}
  calls: [{room: !tree {new: x, given/inner: x, given/link: "-> inner", guide: x}}]
  gives: {rows: [[true, x, x]]}
- cases: {c: *case, d: *case}
  rows: [unchanged]
  calls: [{room: !json {from_start: true}}, {room: !json {from_start: true, modes: {a: 384}}}]
  gives: {rows: [[true], [false]]}
