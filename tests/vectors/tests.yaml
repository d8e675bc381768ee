# A `grading` with no `exit_code` ran out of time.
revisions: [command-v1, junit-v1, command-v2, junit-v2]
kind: grade
usual:
  expected: {grader: {command: [test]}}
vectors:
- grading: {exit_code: 0}
  traits: true
  gives: {verdict: correct, passed: true, proof: exit_status, needs_each_test: true, counts_unfinished_work: false}
  command-v1: {verdict: correct, passed: true, needs_each_test: false, counts_unfinished_work: false}
  junit-v1: {verdict: wrong, passed: false, needs_each_test: false, counts_unfinished_work: false}
- grading: {exit_code: 1}
  gives: {verdict: wrong, passed: false}
- grading: {}
  gives: {verdict: wrong, passed: false}
- grading: {tests: !json {a: passed}}
  gives: {verdict: wrong, passed: false}
  junit-v1: {verdict: wrong, passed: false, score: 1.0}
- answer: The grader never ran
  gives: {verdict: wrong, passed: false}
- grading: {exit_code: 0}
  expected: {grader: {command: [test], junit: report.xml}}
  gives: {verdict: wrong, passed: false}
  command-v1: {verdict: correct, passed: true}
- grading: {exit_code: 0}
  expected: {grader: {command: [test], must_pass: [a]}}
  gives: {verdict: wrong, passed: false}
  command-v1: {verdict: correct, passed: true}
- grading: {exit_code: 0, tests: !json {}}
  gives: {verdict: wrong, passed: false}
  command-v1: {verdict: correct, passed: true}
- grading: {exit_code: 0, tests: !json {a: passed, b: passed}}
  gives: {verdict: correct, passed: true, proof: tests}
  command-v1: {verdict: correct, passed: true}
  junit-v1: {verdict: correct, passed: true, score: 1.0}
- grading: {exit_code: 1, tests: !json {a: passed, b: passed}}
  gives: {verdict: wrong, passed: false}
  junit-v1: {verdict: wrong, passed: false, score: 1.0}
- grading: {exit_code: 1, tests: !json {a: passed, b: failed}}
  gives: {verdict: wrong, passed: false, score: 0.5}
  command-v1: {verdict: wrong, passed: false}
- grading: {exit_code: 1, tests: !json {a: passed, b: failed}}
  has_repository: true
  gives: {verdict: wrong, passed: false, score: 0.0}
  command-v1: {verdict: wrong, passed: false}
  junit-v1: {verdict: wrong, passed: false, score: 0.5}
- grading: {exit_code: 0, tests: !json {a: passed, b: skipped}}
  gives: {verdict: wrong, passed: false, score: 0.5}
  command-v1: {verdict: correct, passed: true}
- grading: {exit_code: 0, tests: !json {a: passed, b: waived}}
  gives: {verdict: correct, passed: true, proof: tests}
  command-v1: {verdict: correct, passed: true}
  junit-v1: {verdict: wrong, passed: false, score: 0.5}
- grading: {exit_code: 0, tests: !json {a: waived}}
  gives: {verdict: wrong, passed: false}
  command-v1: {verdict: correct, passed: true}
  junit-v1: {verdict: wrong, passed: false, score: 0.0}
- grading: {exit_code: 0, tests: !json {a: passed, b: unfinished}}
  gives: {verdict: wrong, passed: false, score: 0.0}
  command-v1: {verdict: correct, passed: true}
  junit-v1: {verdict: wrong, passed: false, score: 0.5}
- expected: &a {grader: {command: [test], must_pass: [a]}}
  grading: {exit_code: 1, tests: !json {a: passed, b: failed}}
  gives: {verdict: correct, passed: true, proof: tests}
  command-v1: {verdict: wrong, passed: false}
  junit-v1: {verdict: wrong, passed: false, score: 1.0}
- expected: *a
  grading: {exit_code: 0, tests: !json {b: passed}}
  gives: {verdict: wrong, passed: false, score: 0.0}
  command-v1: {verdict: correct, passed: true}
- expected: *a
  grading: {exit_code: 0, tests: !json {x > a: passed, y > a: passed}}
  gives: {verdict: correct, passed: true, proof: tests}
  command-v1: {verdict: correct, passed: true}
  junit-v1: {verdict: wrong, passed: false, score: 0.0}
- expected: *a
  grading: {exit_code: 0, tests: !json {x > a: failed, y > a: passed}}
  gives: {verdict: wrong, passed: false, score: 0.0}
  command-v1: {verdict: correct, passed: true}
- expected: &fix {grader: {command: [test], must_pass: [a, b, old], fail_to_pass: [a, b]}}
  grading: {exit_code: 1, tests: !json {a: passed, b: failed, old: passed}}
  has_repository: true
  gives: {verdict: wrong, passed: false, score: 0.5}
  command-v1: {verdict: wrong, passed: false}
  junit-v1: {verdict: wrong, passed: false, score: 0.6666666666666666}
- expected: *fix
  grading: {exit_code: 1, tests: !json {a: passed, b: passed, old: failed}}
  gives: {verdict: wrong, passed: false, score: 0.0}
  command-v1: {verdict: wrong, passed: false}
  junit-v1: {verdict: wrong, passed: false, score: 0.6666666666666666}
