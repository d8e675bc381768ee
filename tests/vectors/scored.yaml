revisions: [scored-v1, scored-v2]
kind: grade
usual:
  expected: {grader: {command: [test], scored: true}, pass_at: 0.5}
vectors:
- grading: {exit_code: 0, scores: {score: 0.5}}
  traits: true
  gives: {verdict: correct, passed: true, score: 0.5, needs_each_test: false, counts_unfinished_work: false}
  scored-v2: {verdict: correct, passed: true, score: 0.5, needs_each_test: true, counts_unfinished_work: false}
- grading: {exit_code: 0, scores: {score: 0.25}}
  gives: {verdict: wrong, passed: false, score: 0.25}
- grading: {exit_code: 1, scores: {score: 0.75}}
  gives: {verdict: wrong, passed: false, score: 0.75}
- grading: {exit_code: 0, scores: {score: 2}}
  gives: {verdict: ungradable}
- grading: {exit_code: 0}
  gives: {verdict: ungradable}
- grading: {exit_code: 1}
  gives: {verdict: wrong, passed: false}
- answer: The grader never ran
  gives: {verdict: wrong, passed: false}
- expected: &junit {grader: {command: [test], scored: true, junit: report.xml}}
  grading: {exit_code: 0, scores: {score: 1}, tests: !json {a: passed, b: waived}}
  gives: {verdict: wrong, passed: false, score: 1.0}
  scored-v2: {verdict: correct, passed: true, score: 1.0, proof: tests}
- expected: *junit
  grading: {exit_code: 1, tests: !json {a: passed, b: failed}}
  gives: {verdict: wrong, passed: false}
- expected: {grader: {command: [test], scored: true, must_pass: [a]}}
  grading: {exit_code: 0, scores: {score: 1}}
  gives: {verdict: correct, passed: true, score: 1.0}
  scored-v2: {verdict: wrong, passed: false, score: 1.0}
