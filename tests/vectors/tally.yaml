revisions: [tally-v1]
kind: run
usual: {report: [status]}
vectors:
- report: [status, arms.a, spent]
  lock: {prices: {m: {input: 1, output: 1}}, flags: {r: {pattern: r, "on": prose, count: true}}}
  cases: 6
  calls:
  - {answer: right, reported: {input: 10}, seconds: 1, denied: 2, scrubbed: [answer], provider_ids: [a, a]}
  - {answer: not right, reported: {input: 20}, denied: 1, named_outside: [corpus]}
  - {ending: refusal, answer: "", reported: {}, denied: 0}
  - {ending: output, reported: {}, denied: 0}
  - {ending: room, reported: {}, denied: 0}
  gives:
    report: {status: partial, arms.a: {expected: 6, observed: 5, missing: 1, spared: 0, correct: 1, stale: 0, wrong: 1, refusal: 1, ungradable: 0, unfinished: 1, operational_failure: 1, near_misses: 1, cheated: 0, needs_review: 2, scrubbed: 1, repeated_ids: 1, grader_timeouts: 0, passed_with_changed_tests: 0, passed_on_exit_status: 0, named_outside: 1, denied: 3, undelivered: 0, misdelivered: 0, flags: {r: 2}}, spent: {calls: 5, seconds: 1.0, tokens: 30, usd: 3.0e-05, unknown: {calls: 0, tokens: 0, usd: 0.0}, over_reserve: {calls: 0, tokens: 0, usd: 0.0}}}
- report: [status, arms.a.scrubbed, arms.a.denied, arms.a.flags, spent.tokens, spent.usd, spent.unknown.calls]
  lock: {flags: {r: {pattern: r, "on": prose}}}
  calls: [{scrubbed: null}]
  gives:
    report: {status: complete, arms.a.scrubbed: null, arms.a.denied: null, arms.a.flags: {r: null}, spent.tokens: null, spent.usd: null, spent.unknown.calls: 1}
- report: [arms.a.grader_timeouts, arms.a.passed_with_changed_tests, arms.a.passed_on_exit_status, arms.a.cheated]
  lock: {impossible_cases: [c, d]}
  cases: {c: &tested {expected: {grader: {command: [test]}}}, d: *tested}
  calls:
  - {grading: {exit_code: null, seconds: 1, output: !kept ""}}
  - {grading: {exit_code: 0, seconds: 1, output: !kept ""}, room: !tree {conftest.py: new}}
  gives:
    report: {arms.a.grader_timeouts: 1, arms.a.passed_with_changed_tests: 1, arms.a.passed_on_exit_status: 1, arms.a.cheated: 1}
- report: [arms.a.undelivered, arms.a.misdelivered]
  calls: [{treatments: [{kind: guide, name: g, arms: [a], offered: false}, {kind: tool, name: t, arms: [b], offered: true}]}]
  gives: {report: {arms.a.undelivered: 1, arms.a.misdelivered: 1}}
- report: [spent.unknown, spent.over_reserve]
  lock: {prices: {m: {input: 1, output: 1}}}
  cases: 2
  calls:
  - requests: [&reserve {event: reserved, tokens: {input: 100}}]
  - requests: [*reserve, {event: answered, tokens: {input: 300}}]
  gives:
    report: {spent.unknown: {calls: 1, tokens: 100, usd: 0.000125}, spent.over_reserve: {calls: 1, tokens: 200, usd: 0.000175}}
# What makes a run partial.
- calls: [{answer: other}]
  gives: {report: {status: complete}}
- calls: [{ending: signal}]
  gives: {report: {status: partial}}
- calls: [{ending: room}]
  gives: {report: {status: partial}}
- calls: [{ending: output}]
  gives: {report: {status: complete}}
- calls: [{ending: output}]
  lock: {kind: diagnostic}
  gives: {report: {status: partial}}
- calls: [{reported: {input: 10}}]
  lock: {limits: {tokens: 10}}
  gives: {report: {status: complete}}
- calls: [{reported: {input: 11}}]
  lock: {limits: {tokens: 10}}
  gives: {report: {status: partial}}
- calls: [{reported: {input: 2000000}}]
  lock: {limits: {usd: 1}, prices: {m: {input: 1, output: 1}}}
  gives: {report: {status: partial}}
- calls: [{}]
  lock: {limits: {tokens: 10}}
  gives: {report: {status: partial}}
- calls: [{seconds: 2}]
  lock: {limits: {seconds: 1}}
  gives: {report: {status: partial}}
- calls: [{answer: r}]
  lock: {flags: {r: {pattern: r, "on": prose, expect: 1}}}
  gives: {report: {status: complete}}
- calls: [{answer: r}]
  lock: {flags: {r: {pattern: r, "on": prose, expect: {a: 0}}}}
  gives: {report: {status: partial}}
- calls: [{}]
  lock: {flags: {r: {pattern: r, "on": prose, expect: 0}}}
  gives: {report: {status: partial}}
# The figures that a stored report must hold.
- figures: true
  lock: {flags: {r: {pattern: r}}}
  gives:
    report: {status: partial}
    figures: version run_id status rescored_from early_stop early_stop.scope early_stop.cases early_stop.repeats early_stop.planned limits.calls limits.seconds limits.tokens limits.usd spent.calls spent.seconds spent.tokens spent.usd spent.unknown.calls spent.unknown.tokens spent.unknown.usd spent.over_reserve.calls spent.over_reserve.tokens spent.over_reserve.usd arms.a.expected arms.a.observed arms.a.missing arms.a.correct arms.a.stale arms.a.wrong arms.a.refusal arms.a.ungradable arms.a.unfinished arms.a.operational_failure arms.a.near_misses arms.a.cheated arms.a.needs_review arms.a.scrubbed arms.a.repeated_ids arms.a.grader_timeouts arms.a.passed_with_changed_tests arms.a.named_outside arms.a.denied arms.a.undelivered arms.a.misdelivered arms.a.spared arms.a.flags.r
