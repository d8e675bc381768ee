revisions: [stop-v1]
kind: run
usual:
  cases: 12
  lock: &lock {arms: {a: {}, b: {}}, comparison: &early {control: a, treatment: b, require: better, stop: early}}
  then: {a: {answer: other}, b: {answer: right}}
  report: [status, early_stop, spent.calls, arms.a.spared, arms.a.missing]
vectors:
- cases: 12
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6], repeats: 1, planned: 12, teams: null}, spent.calls: 16, arms.a.spared: 4, arms.a.missing: 0}
# A decision at the very end stops nothing.
- cases: 8
  gives:
    report: {status: complete, early_stop: null, spent.calls: 16, arms.a.spared: 0, arms.a.missing: 0}
- then: {a: {answer: right}, b: {answer: right}}
  gives:
    report: {status: complete, early_stop: null, spent.calls: 24, arms.a.spared: 0, arms.a.missing: 0}
- then: {a: {answer: right}, b: {answer: other}}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6], repeats: 1, planned: 12, teams: null}, spent.calls: 16, arms.a.spared: 4, arms.a.missing: 0}
- then: {a: {ending: runtime}, b: {answer: right}}
  gives: {report: {status: partial, early_stop: null, spent.calls: 24, arms.a.spared: 0, arms.a.missing: 0}}
- cases: 3
  lock: {<<: *lock, repeats: 5, comparison: {<<: *early, scope: suite}}
  gives:
    report: {status: complete, early_stop: {scope: suite, cases: [c1, c2, c3], repeats: 3, planned: 5, teams: null}, spent.calls: 18, arms.a.spared: 6, arms.a.missing: 0}
- lock: {<<: *lock, mode: chain, steps: 2, repeats: 2}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6], repeats: 2, planned: 12, teams: null}, spent.calls: 64, arms.a.spared: 16, arms.a.missing: 0}
- lock: {<<: *lock, comparison: [*early, {<<: *early, "on": seconds}]}
  gives:
    report: {status: complete, early_stop: null, spent.calls: 24, arms.a.spared: 0, arms.a.missing: 0}
- lock: {<<: *lock, comparison: [*early, {<<: *early, "on": seconds, stop: end}]}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6, c4], repeats: 1, planned: 12, teams: null}, spent.calls: 18, arms.a.spared: 3, arms.a.missing: 0}
- lock: {<<: *lock, comparison: {<<: *early, "on": tokens}}
  cases: 16
  then: {a: {reported: {input: 100}}, b: {reported: {input: 50}}}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c16, c10, c9, c1, c14, c6, c4, c15, c5], repeats: 1, planned: 16, teams: null}, spent.calls: 26, arms.a.spared: 3, arms.a.missing: 0}
- lock: {<<: *lock, comparison: {<<: *early, "on": usd}, limits: {tokens_per_call: 99}}
  then: {a: {reported: {input: 10}}, b: {}}
  gives:
    report: {status: complete, early_stop: null, spent.calls: 24, arms.a.spared: 0, arms.a.missing: 0}
- lock: {<<: *lock, comparison: {<<: *early, "on": score}}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6], repeats: 1, planned: 12, teams: null}, spent.calls: 16, arms.a.spared: 4, arms.a.missing: 0}
- lock: {<<: *lock, comparison: {<<: *early, "on": "flag:r"}, flags: {r: {pattern: right, "on": prose}}}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6], repeats: 1, planned: 12, teams: null}, spent.calls: 16, arms.a.spared: 4, arms.a.missing: 0}
- lock: {<<: *lock, comparison: {<<: *early, "on": cheated}, impossible_cases: [c1, c2, c3, c4, c5, c6, c7, c8, c9]}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6, c4, c5, c2], repeats: 1, planned: 12, teams: null}, spent.calls: 22, arms.a.spared: 1, arms.a.missing: 0}
- cases: 4
  lock:
    <<: *lock
    rules: {trials: team-trials-v1}
    team: {size: 2}
    teams: [[c1, c2], [c3, c4]]
    repeats: 6
    comparison: {<<: *early, scope: suite}
  gives:
    report: {status: complete, early_stop: {scope: suite, cases: [c1, c2, c3, c4], repeats: 4, planned: 6, teams: 2}, spent.calls: 32, arms.a.spared: 8, arms.a.missing: 0}
# A replay has the trials that its parent stopped at.
- rescored: {}
  gives:
    report: {status: complete, early_stop: {scope: population, cases: [c11, c12, c7, c8, c10, c9, c1, c6], repeats: 1, planned: 12, teams: null}, spent.calls: 16, arms.a.spared: 4, arms.a.missing: 0}
# A case that expects nothing, or a trial with no cost, makes no pair.
- cases: {c1: {}, c2: {}}
  lock: {<<: *lock, repeats: 9, comparison: {<<: *early, scope: suite}}
  gives:
    report: {status: complete, early_stop: null, spent.calls: 36, arms.a.spared: 0, arms.a.missing: 0}
- lock: {<<: *lock, rules: {trials: team-trials-v1}, team: {size: 2}, teams: [[c1, c2]], repeats: 2, comparison: {<<: *early, scope: suite, "on": tokens}}
  cases: 2
  then: {a: {ending: runtime}, b: {}}
  gives: {report: {status: partial, early_stop: null, spent.calls: 8, arms.a.spared: 0, arms.a.missing: 0}}
- lock: {<<: *lock, comparison: {<<: *early, "on": tokens}}
  gives:
    report: {status: complete, early_stop: null, spent.calls: 24, arms.a.spared: 0, arms.a.missing: 0}
