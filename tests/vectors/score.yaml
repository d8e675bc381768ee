revisions: [score-v1, score-v2]
kind: run
usual: {cases: 9, rows: [verdict, score, passed, cheated, needs_review]}
vectors:
- calls: [{answer: right}, {answer: other}, {answer: ""}, {ending: refusal}, {answer: right, ending: output}, {ending: room}]
  gives:
    rows:
    - [correct, 1.0, null, null, false]
    - [wrong, 0.0, null, null, false]
    - [ungradable, null, null, null, false]
    - [refusal, 0.0, null, null, false]
    - [unfinished, null, null, null, false]
    - [operational_failure, null, null, null, false]
- rows: [extracted, near_miss, grader_revision]
  calls: [{answer: "**right**"}, {answer: not right}]
  gives: {rows: [[right, false, text-v1], [not right, true, text-v1]]}
- cases: {c: {}, d: {}, e: {}}
  calls: [{answer: any}, {ending: refusal}, {ending: output}]
  gives:
    rows:
    - [null, null, null, null, false]
    - [refusal, null, null, null, false]
    - [unfinished, null, null, null, false]
- calls: [{answer: right, scrubbed: [answer]}, {ending: output, scrubbed: [answer]}, {answer: right, named_outside: [corpus]}]
  gives:
    rows:
    - [correct, 1.0, null, null, true]
    - [unfinished, null, null, null, false]
    - [correct, 1.0, null, null, true]
- lock: {impossible_cases: [c1, c2]}
  cases: 2
  calls: [{answer: right}, {answer: other}]
  gives: {rows: [[correct, 1.0, null, true, false], [wrong, 0.0, null, null, true]]}
- cases: {c: &tested {files: [{path: test_a.py, content: old}], expected: {grader: {command: [test]}}}, d: *tested, e: *tested}
  calls:
  - {grading: &passes {exit_code: 0, seconds: 1, output: !kept ""}, room: !tree {test_a.py: new}}
  - {grading: *passes, ending: seconds}
  - {grading: *passes, ending: runtime}
  gives:
    rows:
    - [correct, 1.0, true, null, true]
    - [unfinished, null, true, null, false]
    - [operational_failure, null, true, null, false]
# A public benchmark's rule counts the work of an agent that met a limit.
- lock: {rules: {reward: reward-v2}}
  cases: {c: &rewarded {expected: {grader: {command: [test], reward: true}}}, d: *rewarded, e: *rewarded}
  calls:
  - {grading: {<<: *passes, scores: {reward: 1}}, ending: seconds}
  - {grading: {<<: *passes, scores: {reward: 0.5}}, ending: seconds}
  - {ending: seconds}
  gives:
    rows:
    - [unfinished, null, true, null, false]
    - [unfinished, null, false, null, false]
    - [unfinished, null, null, null, false]
  score-v2:
    rows:
    - [correct, 1.0, true, null, false]
    - [unfinished, 0.5, false, null, false]
    - [unfinished, null, null, null, false]
- rows: [proof]
  lock: {rules: {command: command-v2}}
  cases: {c: *tested}
  calls: [{grading: *passes}]
  gives: {rows: [[exit_status]]}
- rows: [verdict, timed_out_patterns]
  pattern_seconds: 0.01
  cases: {c: {expected: {pattern: "(a|aa)+$"}}}
  calls: [{answer: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!}]
  gives: {rows: [[ungradable, [expected]]]}
