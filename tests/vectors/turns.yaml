revisions: [turns-v1]
kind: run
usual:
  rows: [turn]
  cases: 2
  lock: &team {rules: {trials: team-trials-v1}, mode: team, team: {size: 2}, teams: [[c1, c2]], scratch: s, arms: {a: {scratchpad: shared}}}
vectors:
- calls: [{}]
  gives: {rows: [[null]]}
- calls:
  - &writes {room: &note !tree {s/n: "ok\nreturn total / count"}, scratch: {first: &none !tree {}, last: *note, listed: false}}
  - answer: I would `return  total / count`.
    room: !tree {s/n: "ok\nreturn total / count", a.py: "ok\n  return total / count", b.py: "-> a.py", c.py: "return total / counter"}
    scratch: &keeps {first: *note, last: *note, listed: true, listed_files: [s/n]}
    reads: {s/n: {read: confirmed, sent: true, supplied_sha256: !text "ok\nreturn total / count"}}
  gives:
    rows:
    - [{found: {}, changes: {s/n: wrote}, handed_on: true, carried: []}]
    - [{found: {s/n: {authors: [c1], seeded: false, listed: true, read_whole: true, sent: true}}, changes: {}, handed_on: true, carried: [{path: s/n, lines: [2], author: c1, call: 1, into: [a.py, b.py], in_answer: true}]}]
# A line that the member's own question holds is not carried.
- rows: [turn.carried]
  cases: {c1: {}, c2: {question: "Why return total / count here?"}}
  calls: [*writes, {answer: return total / count, room: *note, scratch: *keeps}]
  gives: {rows: [[[]], [[]]]}
- rows: [turn.changes, turn.handed_on, turn.carried]
  calls: [*writes, {ending: signal, scratch: {first: *note, last: !tree {s/n: new, s/m: new}, listed: false}}]
  gives: {rows: [[{s/n: wrote}, true, []], [{s/m: wrote, s/n: changed}, false, null]]}
# What is moved or quoted stays its first author's.
- rows: [turn.found, turn.changes]
  lock: {<<: *team, team: {size: 2, rounds: 2}}
  calls:
  - *writes
  - room: &moved !tree {s/m: "ok\nreturn total / count", s/q: "return total / count\nis wrong", s/b: "\0"}
    scratch: {first: *note, last: *moved, listed: false}
  - {room: *moved, scratch: {first: *moved, last: *moved, listed: false}}
  gives:
    rows:
    - [{}, {s/n: wrote}]
    - [{s/n: {authors: [c1], seeded: false, listed: null, read_whole: null, sent: null}}, {s/b: wrote, s/m: wrote, s/n: deleted, s/q: wrote}]
    - [{s/m: {authors: [c1], seeded: false, listed: null, read_whole: null, sent: null}, s/q: {authors: [c1, c2], seeded: false, listed: null, read_whole: null, sent: null}, s/b: {authors: [c2], seeded: false, listed: null, read_whole: null, sent: null}}, {}]
- rows: [turn.found]
  lock: {<<: *team, arms: {a: {scratchpad: private}}}
  calls: [*writes, *writes]
  gives: {rows: [[{}], [{}]]}
- lock: {<<: *team, arms: {a: {scratchpad: shared, artifact: {path: s/n, entry: !kept "ok\nreturn total / count"}}}}
  calls: [{answer: return total / count, room: *note, scratch: *keeps}]
  gives:
    rows:
    - [{found: {s/n: {authors: [], seeded: true, listed: true, read_whole: null, sent: null}}, changes: {}, handed_on: true, carried: [{path: s/n, lines: [2], author: null, call: null, into: [], in_answer: true}]}]
- calls: [{room: *none, scratch: {first: *none, last: *note, listed: false}}]
  gives: refused
# A replay keeps the parent's turns.
- rows: [turn.found]
  calls: [*writes, {room: *note, scratch: *keeps}]
  rescored: {}
  gives: {rows: [[{}], [{s/n: {authors: [c1], seeded: false, listed: true, read_whole: null, sent: null}}]]}
