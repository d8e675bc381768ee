# The four revisions are always in force together.
revisions: [replayed-trials-v1, replayed-outcome-v1, replayed-cost-v1, replayed-tally-v1]
kind: run
usual: {rows: [cause, verdict, counted], report: [status, rescored_from], rescored: {}}
vectors:
- rows: [verdict, usage.input_tokens, charged.tokens, charged.usd, elapsed]
  calls: [{answer: other, reported: {input: 10}, seconds: 5}]
  rescored: {cases: {c1: {expected: {answer: other}}}}
  gives: {rows: [[correct, 10, 0, 0.0, 0.0]], report: {status: complete, rescored_from: r}}
- lock: {retries: 1}
  calls: [{ending: signal}, {ending: provider}, {ending: provider}]
  gives:
    rows:
    - [signal, operational_failure, false]
    - [provider, operational_failure, false]
    - [provider, operational_failure, true]
    report: {status: partial, rescored_from: r}
- calls: [{ending: context}]
  gives: {rows: [[context, operational_failure, false]], report: {status: partial, rescored_from: r}}
- calls: [{answer: right, seconds: 61}]
  gives: {rows: [[seconds, unfinished, true]], report: {status: complete, rescored_from: r}}
- calls: [{answer: right, models_seen: [other]}]
  rows: [cause, model.observed, counted]
  gives: {rows: [[model, other, false]], report: {status: partial, rescored_from: r}}
- calls: [{answer: right}]
  rescored: {calls: [{ending: signal}]}
  gives: {rows: [[signal, operational_failure, false]], report: {status: partial, rescored_from: r}}
- calls: [{answer: right}]
  rescored: {calls: [{ending: grader}]}
  gives: {rows: [[grader, operational_failure, true]], report: {status: partial, rescored_from: r}}
- calls: [{answer: right, ending: grader}]
  rescored: {calls: [{ending: finished}]}
  gives: {rows: [[finished, correct, true]], report: {status: complete, rescored_from: r}}
# The first submission that passes is the one that counts.
- rows: &submissions [submission, verdict, counted, elapsed]
  cases: &twice {c: {expected: {grader: {command: [test], submissions: 2}}}}
  calls: [&fails {grading: {exit_code: 1, seconds: 1, output: !kept ""}}, &passes {grading: {exit_code: 0, seconds: 1, output: !kept ""}}]
  rescored: {calls: [*passes, *passes]}
  gives:
    rows: [[1, correct, true, 1.0], [2, correct, false, 2.0]]
    report: {status: complete, rescored_from: r}
- rows: *submissions
  cases: *twice
  calls: [*passes]
  rescored: {calls: [*fails]}
  gives: {rows: [[1, wrong, false, 1.0]], report: {status: partial, rescored_from: r}}
- rows: [case, round, prompt, counted]
  lock: {rules: {trials: team-trials-v1}, team: {size: 2, rounds: 2}, teams: [[c1, c2]], round_notices: [First., Last.]}
  cases: 2
  then: {a: {answer: right}}
  gives:
    rows:
    - [c1, 1, "?\n\nFirst.", false]
    - [c2, 1, "?\n\nFirst.", false]
    - [c1, 2, "?\n\nLast.", true]
    - [c2, 2, "?\n\nLast.", true]
    report: {status: complete, rescored_from: r}
# New scores do not make good a limit that the parent passed.
- lock: {limits: {tokens: 10}}
  calls: [{reported: {input: 11}}]
  gives: {rows: [[finished, ungradable, true]], report: {status: partial, rescored_from: r}}
- lock: {limits: {tokens: 10}}
  calls: [{}]
  gives: {rows: [[finished, ungradable, true]], report: {status: partial, rescored_from: r}}
- lock: {limits: {usd: 1}}
  calls: [{reported: {input: 1}}]
  gives: {rows: [[finished, ungradable, true]], report: {status: partial, rescored_from: r}}
- lock: {limits: {seconds: 1}}
  calls: [{seconds: 2}]
  gives: {rows: [[finished, ungradable, true]], report: {status: partial, rescored_from: r}}
- lock: {kind: diagnostic}
  cases: 2
  calls: [{}]
  waiting: true
  fixed_order: true
  is_due: [[c1, a, 1, 1], [c2, a, 1, 1]]
  gives:
    rows: [[finished, ungradable, true]]
    report: {status: partial, rescored_from: r}
    waiting: []
    calls_needed: 0
    fixed_order: null
    is_due: [false, false]
