revisions: [replayed-tally-v2]
kind: run
usual:
  cases: 6
  lock: {arms: {a: {}, b: {}}, comparison: {control: a, treatment: b}}
  then: {a: {answer: other}, b: {answer: right}}
  report: [status, arms.b.expected, arms.b.correct, conclusions.comparisons]
vectors:
- rescored: {}
  gives:
    report: {status: complete, arms.b.expected: 6, arms.b.correct: 6, conclusions.comparisons: [{control: a, treatment: b, factor: null, 'on': correct, conclusion: better, correctness: null, met: false}]}
- rescored: {lock: {excluded: {c1: Unfair.}}}
  gives:
    report: {status: complete, arms.b.expected: 5, arms.b.correct: 5, conclusions.comparisons: [{control: a, treatment: b, factor: null, 'on': correct, conclusion: inconclusive, correctness: null, met: false}]}
