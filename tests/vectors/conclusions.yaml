revisions: [tally-v2]
kind: run
usual:
  cases: 8
  lock: &lock {arms: {a: {}, b: {}}, has_grades: true, rules: {comparison: comparison-v3}, comparison: &cheaper {control: a, treatment: b, "on": tokens}}
  then: {a: {answer: right, reported: {input: 100}}, b: {answer: right, reported: {input: 10}}}
  report: [conclusions]
vectors:
- cases: 8
  gives:
    report: {conclusions: {comparisons: [{control: a, treatment: b, factor: null, 'on': tokens, conclusion: better, correctness: inconclusive, met: false}], selection: null}}
- cases: 27
  gives:
    report: {conclusions: {comparisons: [{control: a, treatment: b, factor: null, 'on': tokens, conclusion: better, correctness: no worse, met: true}], selection: null}}
- then: {a: {answer: right, reported: {input: 100}}, b: {answer: other, reported: {input: 10}}}
  gives:
    report: {conclusions: {comparisons: [{control: a, treatment: b, factor: null, 'on': tokens, conclusion: better, correctness: worse, met: false}], selection: null}}
- lock: {<<: *lock, comparison: [*cheaper, {control: a, treatment: b, margin: 0.5}]}
  gives:
    report: {conclusions: {comparisons: [{control: a, treatment: b, factor: null, 'on': tokens, conclusion: better, correctness: no worse, met: true}, {control: a, treatment: b, factor: null, 'on': correct, conclusion: no worse, correctness: null, met: true}], selection: null}}
- lock: {<<: *lock, has_grades: false}
  gives:
    report: {conclusions: {comparisons: [{control: a, treatment: b, factor: null, 'on': tokens, conclusion: better, correctness: null, met: true}], selection: null}}
- lock: {<<: *lock, rules: {comparison: comparison-v2}}
  gives:
    report: {conclusions: {comparisons: [{control: a, treatment: b, factor: null, 'on': tokens, conclusion: better, correctness: null, met: true}], selection: null}}
- lock: {<<: *lock, has_grades: false, groups: {g: [c1, c2, c3, c4]}}
  gives:
    report: {conclusions: {comparisons: [{control: a, treatment: b, factor: null, 'on': tokens, conclusion: inconclusive, correctness: null, met: false}], selection: null}}
- lock: {<<: *lock, arms: {a: {}, b: {}, c: {}, d: {}}, factors: {f: {x: [a, c], y: [b, d]}}, comparison: {factor: f, control: x, treatment: "y"}}
  then: {a: {answer: other}, b: {answer: right}, c: {answer: right}, d: {answer: right}}
  gives:
    report: {conclusions: {comparisons: [{control: x, treatment: y, factor: f, 'on': correct, conclusion: better, correctness: null, met: true}], selection: null}}
