revisions: [reuse-v1, reused-outcome-v1, reused-cost-v1]
kind: run
usual:
  lock: {kind: study}
  calls: [&paid {answer: right, seconds: 5, reported: {input: 100}}]
  rows: [case, repeat, origin.call, cause, verdict, usage.input_tokens, charged.tokens]
  report: [spent.calls, reused, spent.seconds]
vectors:
- reused: {}
  gives:
    rows: [[c1, 1, 1, finished, correct, 100, 0]]
    report: {spent.calls: 0, reused: 1, spent.seconds: 0.0}
- reused: {lock: {repeats: 2}, cases: 2}
  gives:
    rows: [[c1, 2, null, finished, ungradable, null, null], [c1, 1, 1, finished, correct, 100, 0], [c2, 2, null, finished, ungradable, null, null], [c2, 1, null, finished, ungradable, null, null]]
    report: {spent.calls: 3, reused: 1, spent.seconds: 0.0}
- reused: {cases: {c1: {expected: {answer: other}}}}
  gives:
    rows: [[c1, 1, 1, finished, wrong, 100, 0]]
    report: {spent.calls: 0, reused: 1, spent.seconds: 0.0}
- reused: {cases: {c1: {question: Another, expected: {answer: right}}}}
  gives:
    rows: [[c1, 1, null, finished, ungradable, null, null]]
    report: {spent.calls: 1, reused: 0, spent.seconds: 0.0}
- reused: {lock: {limits: {seconds_per_call: 61}}}
  gives:
    rows: [[c1, 1, null, finished, ungradable, null, null]]
    report: {spent.calls: 1, reused: 0, spent.seconds: 0.0}
- reused: {lock: {arms: {renamed: {runtime: {preset: bare}}}}}
  gives:
    rows: [[c1, 1, 1, finished, correct, 100, 0]]
    report: {spent.calls: 0, reused: 1, spent.seconds: 0.0}
- reused: {lock: {arms: {a: {runtime: {preset: shipped}}}}}
  gives:
    rows: [[c1, 1, null, finished, ungradable, null, null]]
    report: {spent.calls: 1, reused: 0, spent.seconds: 0.0}
- calls: [{ending: runtime}]
  reused: {}
  gives:
    rows: [[c1, 1, null, finished, ungradable, null, null]]
    report: {spent.calls: 1, reused: 0, spent.seconds: 0.0}
- lock: {retries: 1}
  calls: [{ending: runtime}, *paid]
  reused: {}
  gives:
    rows: [[c1, 1, 2, finished, correct, 100, 0]]
    report: {spent.calls: 0, reused: 1, spent.seconds: 0.0}
# A call that is cut off is taken again.
- reused: {calls: [{ending: signal}]}
  gives:
    rows: [[c1, 1, 1, signal, operational_failure, 0, 0], [c1, 1, 1, finished, correct, 100, 0]]
    report: {spent.calls: 0, reused: 1, spent.seconds: 0.0}
