revisions: [team-trials-v1, team-trials-v2]
kind: run
usual:
  rows: [case, round, attempt, input, handed, counted]
  waiting: true
  cases: 2
  lock: &team {mode: team, team: {size: 2, rounds: 2}, teams: [[c1, c2]], scratch: s, arms: {a: {scratchpad: shared}}}
vectors:
- calls: []
  gives: {rows: [], waiting: [c1 a 1 1], calls_needed: 4}
- calls:
  - &first {room: &one !tree {s/n: one}, scratch: {first: &none !tree {}, last: *one, listed: false}}
  - &second {room: &two !tree {s/n: two}, scratch: {first: *one, last: *two, listed: false}}
  - {}
  - {}
  gives:
    rows:
    - [c1, 1, 1, null, null, false]
    - [c2, 1, 1, null, {s/n: one}, false]
    - [c1, 2, 2, {s/n: one}, {s/n: two}, true]
    - [c2, 2, 2, {s/n: two}, {s/n: two}, true]
    waiting: []
    calls_needed: 0
- lock: {<<: *team, arms: {a: {scratchpad: private}}}
  calls: [*first, {room: *two, scratch: {first: *none, last: *two, listed: false}}, {}, {}]
  gives:
    rows:
    - [c1, 1, 1, null, null, false]
    - [c2, 1, 1, null, null, false]
    - [c1, 2, 2, {s/n: one}, {s/n: one}, true]
    - [c2, 2, 2, {s/n: two}, {s/n: two}, true]
    waiting: []
    calls_needed: 0
- calls: [*first, {ending: signal}, {ending: seconds}]
  gives:
    rows:
    - [c1, 1, 1, null, null, false]
    - [c2, 1, 1, null, {s/n: one}, false]
    - [c2, 1, 2, null, {s/n: one}, false]
    waiting: [c1 a 1 1]
    calls_needed: 2
# A member whose turn fails for good leaves the team.
- calls: [*first, {ending: runtime}, {}]
  gives:
    rows:
    - [c1, 1, 1, null, null, false]
    - [c2, 1, 1, null, {s/n: one}, true]
    - [c1, 2, 2, {s/n: one}, {s/n: one}, true]
    waiting: []
    calls_needed: 0
- rows: [case, prompt]
  lock: {<<: *team, round_notices: [First., Last.]}
  calls: [{}, {}, {}]
  gives:
    rows: [[c1, "?\n\nFirst."], [c2, "?\n\nFirst."], [c1, "?\n\nLast."]]
    waiting: [c2 a 1 1]
    calls_needed: 1
- rows: [case, arm]
  lock: {<<: *team, team: {size: 2}, teams: [[c1, c3], [c4, c2]], arms: {a: {}, b: {}}}
  cases: 4
  then: {a: {}, b: {}}
  gives:
    rows: [[c1, a], [c3, a], [c1, b], [c3, b], [c4, b], [c2, b], [c4, a], [c2, a]]
    waiting: []
    calls_needed: 0
- lock: {<<: *team, kind: diagnostic, teams: [[c2, c1]]}
  fixed_order: true
  is_due: [[c1, a, 1, 1], [c2, a, 1, 1]]
  gives:
    rows: []
    waiting: [c2 a 1 1]
    calls_needed: 4
    fixed_order: [c2 a 1 1, c1 a 1 1]
    is_due: [false, true]
- fixed_order: true
  gives: {rows: [], waiting: [c1 a 1 1], calls_needed: 4, fixed_order: null}
