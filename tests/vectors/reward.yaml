revisions: [reward-v1, reward-v2]
kind: grade
usual:
  expected: {grader: &grader {command: [test], reward: true}}
vectors:
- grading: {exit_code: 3, scores: {reward: 1, seconds: 31}}
  traits: true
  gives: {verdict: correct, passed: true, score: 1.0, needs_each_test: false, counts_unfinished_work: false}
  reward-v2: {verdict: correct, passed: true, score: 1.0, needs_each_test: false, counts_unfinished_work: true}
- grading: {exit_code: 0, scores: {reward: 0.5}}
  gives: {verdict: wrong, passed: false, score: 0.5}
- grading: {exit_code: 0, scores: {reward: 0.5}}
  expected: {grader: *grader, pass_at: 0.5}
  gives: {verdict: correct, passed: true, score: 0.5}
- grading: {exit_code: 0, scores: {reward: 5}}
  gives: {verdict: ungradable, own_failure: true}
- grading: {exit_code: 0, scores: {f1: 0.5}}
  gives: {verdict: wrong, passed: false, score: 0.5}
- grading: {exit_code: 0, scores: {a: 1, b: 0.5}}
  gives: {verdict: wrong, passed: false, score: 0.75}
  reward-v2: {verdict: ungradable, own_failure: true}
- grading: {exit_code: 0, scores: {success: 1, errors: 0}}
  gives: {verdict: wrong, passed: false, score: 0.5}
  reward-v2: {verdict: correct, passed: true, score: 1.0}
- grading: {exit_code: 0, scores: {success: 1, score: 0}}
  gives: {verdict: wrong, passed: false, score: 0.5}
  reward-v2: {verdict: ungradable, own_failure: true}
- grading: {exit_code: 0, scores: {accuracy: 1, seconds: 12}}
  gives: {verdict: ungradable, own_failure: true}
  reward-v2: {verdict: correct, passed: true, score: 1.0}
- grading: {exit_code: 0, scores: {reward: 0, style: 1}}
  expected: &style {grader: *grader, reward_part: style}
  gives: {verdict: correct, passed: true, score: 1.0}
- grading: {exit_code: 0, scores: {reward: 0.5}}
  expected: *style
  gives: {verdict: wrong, passed: false, score: 0.5}
- grading: {exit_code: 0, scores: {score: 1}}
  expected: *style
  gives: {verdict: ungradable, own_failure: true}
- grading: {exit_code: 0}
  gives: {verdict: ungradable, own_failure: true}
- grading: {scores: {reward: 1}}
  gives: {verdict: ungradable, own_failure: true}
- answer: The grader never ran
  gives: {verdict: ungradable}
- grading: {exit_code: 0}
  expected: &solved {grader: {command: [test], reward: true, solution_command: [solve]}}
  gives: {verdict: ungradable, own_failure: true}
  reward-v2: {verdict: wrong, passed: false}
- grading: {}
  expected: *solved
  gives: {verdict: ungradable, own_failure: true}
  reward-v2: {verdict: wrong, passed: false}
- grading: {exit_code: 0, scores: {reward: 5}}
  expected: *solved
  gives: {verdict: ungradable, own_failure: true}
