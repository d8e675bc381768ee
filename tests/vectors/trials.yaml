# A trial that waits is shown as its case, arm, repeat and step.
revisions: [trials-v1, trials-v2]
kind: run
usual: {rows: [case, attempt, counted], waiting: true}
vectors:
# The order.
- lock: {kind: diagnostic, repeats: 2, arms: &arms {a: {}, b: {}}}
  cases: 2
  gives:
    rows: []
    waiting: [c1 a 1 1, c1 b 1 1, c2 a 1 1, c2 b 1 1, c1 a 2 1, c1 b 2 1, c2 a 2 1, c2 b 2 1]
    calls_needed: 8
- lock: {repeats: 2, arms: *arms}
  cases: 2
  gives:
    rows: []
    waiting: [c1 b 2 1, c1 a 2 1, c1 a 1 1, c1 b 1 1, c2 a 2 1, c2 b 2 1, c2 b 1 1, c2 a 1 1]
    calls_needed: 8
- lock: {repeats: 2, arms: *arms, seed: 7}
  cases: 2
  gives:
    rows: []
    waiting: [c1 b 1 1, c1 a 1 1, c2 a 2 1, c2 b 2 1, c2 b 1 1, c2 a 1 1, c1 a 2 1, c1 b 2 1]
    calls_needed: 8
- lock: {repeats: 2, arms: *arms, comparison: &early {control: a, treatment: b, stop: early}}
  cases: 2
  gives:
    rows: []
    waiting: [c1 a 1 1, c1 b 1 1, c1 b 2 1, c1 a 2 1, c2 b 1 1, c2 a 1 1, c2 a 2 1, c2 b 2 1]
    calls_needed: 8
- lock: {repeats: 2, arms: *arms, comparison: {<<: *early, scope: suite}}
  cases: 2
  gives:
    rows: []
    waiting: [c1 a 1 1, c1 b 1 1, c2 b 1 1, c2 a 1 1, c1 b 2 1, c1 a 2 1, c2 a 2 1, c2 b 2 1]
    calls_needed: 8
# Retries, and endings that use none.
- lock: {retries: 1}
  calls: [{ending: signal}, {ending: provider}, {ending: quota}, {ending: budget}, {ending: runtime}]
  gives:
    rows: [[c1, 1, false], [c1, 2, false], [c1, 3, false], [c1, 4, false], [c1, 5, true]]
    waiting: []
    calls_needed: 0
- lock: {retries: 1}
  calls: [{ending: provider}, {answer: right}]
  gives: {rows: [[c1, 1, false], [c1, 2, true]], waiting: [], calls_needed: 0}
- lock: {retries: 1}
  calls: [{ending: context}, {ending: context}]
  gives: {rows: [[c1, 1, false], [c1, 2, false]], waiting: [], calls_needed: 0}
- lock: {retries: 1}
  calls: [{ending: room}]
  gives: {rows: [[c1, 1, true]], waiting: [], calls_needed: 0}
- calls: [{ending: seconds}]
  gives: {rows: [[c1, 1, true]], waiting: [], calls_needed: 0}
# An outage is no fault of the trial, until others succeed.
- lock: {arms: &gateway {a: {provider: {url: u}}}}
  cases: 3
  calls: [{ending: outage}]
  gives: {rows: [[c1, 1, false]], waiting: [c2 a 1 1, c3 a 1 1, c1 a 1 1], calls_needed: 3}
- lock: {arms: *gateway}
  cases: 2
  calls: [{ending: outage}, {}, {ending: outage}]
  gives: {rows: [[c1, 1, false], [c2, 1, true], [c1, 2, true]], waiting: [], calls_needed: 0}
- lock: {arms: *gateway}
  calls: [{ending: outage}, {ending: outage}]
  gives: {rows: [[c1, 1, false], [c1, 2, false]], waiting: [c1 a 1 1], calls_needed: 1}
- lock: {arms: *gateway, kind: diagnostic}
  cases: 2
  calls: [{ending: outage}]
  gives: {rows: [[c1, 1, false]], waiting: [c1 a 1 1, c2 a 1 1], calls_needed: 2}
- lock: {retries: 1}
  cases: 2
  calls: [{ending: outage}, {ending: outage}]
  gives: {rows: [[c1, 1, false], [c1, 2, false]], waiting: [c2 a 1 1, c1 a 1 1], calls_needed: 2}
- lock: {arms: {<<: *gateway, b: {provider: {url: u}}}, comparison: *early}
  cases: 2
  calls: [{ending: outage}]
  gives: {rows: [[c1, 1, false]], waiting: [c1 b 1 1, c1 a 1 1, c2 b 1 1, c2 a 1 1], calls_needed: 4}
# Chains.
- rows: &steps [case, step, input, counted]
  lock: {mode: chain, steps: 3}
  cases: 2
  calls: [{room: !tree {a: first}}, {ending: signal}, {room: !tree {a: second}}]
  gives:
    rows: [[c1, 1, null, true], [c1, 2, {a: first}, false], [c1, 2, {a: first}, true]]
    waiting: [c1 a 1 3, c2 a 1 1]
    calls_needed: 4
- rows: *steps
  lock: {mode: chain, steps: 2}
  calls: [{room: !tree {a: first}}, {}]
  gives: {rows: [[c1, 1, null, true], [c1, 2, {a: first}, true]], waiting: [], calls_needed: 0}
- rows: *steps
  lock: {mode: chain, steps: 2}
  calls: [{ending: seconds}]
  gives: {rows: [[c1, 1, null, true]], waiting: [], calls_needed: 0}
# Submissions.
- rows: &submissions [attempt, submission, input, prompt, counted]
  cases: &twice {c: {expected: {grader: {command: [test], submissions: 2}}}}
  calls: [&fails {grading: {exit_code: 1, seconds: 1, output: !kept It failed.}, room: !tree {a: first}}, {ending: signal}, *fails]
  gives:
    rows:
    - [1, 1, null, '?', false]
    - [2, 2, {a: first}, "?\n\nTry again.\n\nIt failed.", false]
    - [3, 2, {a: first}, "?\n\nTry again.\n\nIt failed.", true]
    waiting: []
    calls_needed: 0
- rows: *submissions
  cases: *twice
  calls: [{grading: {exit_code: 0, seconds: 1, output: !kept ""}}]
  gives: {rows: [[1, 1, null, '?', true]], waiting: [], calls_needed: 0}
# What a verifier asks.
- lock: {kind: diagnostic, repeats: 2}
  cases: 2
  fixed_order: true
  waiting: false
  gives: {rows: [], fixed_order: [c1 a 1 1, c2 a 1 1, c1 a 2 1, c2 a 2 1]}
- fixed_order: true
  waiting: false
  gives: {rows: [], fixed_order: null}
- lock: {mode: chain, steps: 2, repeats: 2}
  calls: [{trial: [c1, a, 1, 1]}]
  is_due: [[c1, a, 1, 1], [c1, a, 1, 2], [c1, a, 2, 1], [c1, a, 2, 2], [c1, a, 3, 1], [c1, b, 2, 1], [c9, a, 2, 1]]
  gives:
    rows: [[c1, 1, true]]
    waiting: [c1 a 1 2, c1 a 2 1]
    calls_needed: 3
    is_due: [false, true, true, false, false, false, false]
