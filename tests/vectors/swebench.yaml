revisions: [swebench-v1, swebench-v2]
kind: grade
usual:
  expected: {grader: {command: [test]}}
  patch: {diff: !kept diff, files: {a.py: changed}}
vectors:
- grading: {exit_code: 1, tests: !json {a: passed}}
  traits: true
  gives: {verdict: correct, passed: true, needs_each_test: false, counts_unfinished_work: false}
  swebench-v2: {verdict: correct, passed: true, needs_each_test: false, counts_unfinished_work: true}
- grading: {exit_code: 0, tests: !json {a: passed, b: failed}}
  gives: {verdict: wrong, passed: false}
- grading: {exit_code: 0, tests: !json {a: passed}}
  patch: {diff: !kept "", files: {}}
  gives: {verdict: wrong, passed: false}
- grading: {exit_code: 0}
  gives: {verdict: wrong, passed: false}
- grading: {}
  gives: {verdict: wrong, passed: false}
- answer: The grader never ran
  gives: {verdict: wrong, passed: false}
