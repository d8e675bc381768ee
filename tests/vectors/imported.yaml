revisions: [imported-trials-v1, imported-outcome-v1, imported-cost-v1, imported-score-v1, imported-tally-v1]
kind: run
usual:
  cases: 2
  lock: &lock
    arms: {a: {}, b: {}}
    repeats: 2
    limits: {calls: 1, tokens: 1}
    rules: {trials: imported-trials-v1, outcome: imported-outcome-v1, cost: imported-cost-v1, score: imported-score-v1, tally: imported-tally-v1}
    imported: {arms: {a: {maker: Harbor, repeats: {c1: 2, c2: 1}}, b: {maker: a table, repeats: {c2: 1}}}}
vectors:
# Each arm owes its own trials, and a failure is never called again.
- fixed_order: true
  waiting: true
  calls: [{ending: runtime, stated: {}}]
  gives:
    fixed_order: [c1 a 1 1, c1 a 2 1, c2 a 1 1, c2 b 1 1]
    waiting: [c1 a 2 1, c2 a 1 1, c2 b 1 1]
    calls_needed: 3
# The stated score is the score, even at a limit. With none it is unknown.
- rows: [outcome, cause, verdict, score, passed, counted]
  calls:
  - {stated: {score: 0.99}}
  - {ending: seconds, stated: {score: 1}}
  - {ending: seconds, stated: {score: 0.5}}
  - {ending: grader, stated: {}}
  gives:
    rows:
    - [completed, finished, wrong, 0.99, false, true]
    - [limit, seconds, correct, 1, true, true]
    - [limit, seconds, unfinished, 0.5, false, true]
    - [runtime_error, grader, operational_failure, null, null, true]
- rows: [verdict]
  lock: {<<: *lock, grading: {pass_at: 0.5}}
  calls: [{stated: {score: 0.5}}, {stated: {score: 0.49}}]
  gives: {rows: [[correct], [wrong]]}
# The usage is the file's. The run spends nothing, and none of its limits applies.
- rows: [cause, usage.input_tokens, usage.usd, charged.tokens, charged.usd]
  report: [status, imported, arms.a.expected, arms.b.expected, arms.a.correct, spent.seconds, spent.tokens]
  calls:
  - {seconds: 9999, reported: {input: 500}, stated: {score: 1, usd: 2.5}}
  - {reported: {input: 5}, stated: {score: 0}}
  - {stated: {score: 1}}
  - {stated: {score: 1}}
  gives:
    rows: [[finished, 500, 2.5, 0, 0], [finished, 5, null, 0, 0], [finished, null, null, 0, 0], [finished, null, null, 0, 0]]
    report: {status: complete, imported: true, arms.a.expected: 3, arms.b.expected: 1, arms.a.correct: 2, spent.seconds: 0, spent.tokens: 0}
