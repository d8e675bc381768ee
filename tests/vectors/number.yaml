revisions: [number-v1, number-v2]
kind: grade
usual:
  expected: {answer: "1250", stale_answers: ["7"]}
vectors:
- answer: "It is $1,250.00."
  traits: true
  gives: {verdict: correct, extracted: '1,250.00', needs_each_test: false, counts_unfinished_work: false}
- answer: "7"
  gives: {verdict: stale, extracted: '7'}
- answer: "-1250"
  gives: {verdict: wrong, extracted: '-1250'}
- answer: No figure
  gives: {verdict: wrong}
- answer: 1.25 thousand
  gives: {verdict: correct, extracted: 1.25 thousand}
- answer: "2500/2"
  gives: {verdict: correct, extracted: 2500/2}
- answer: "1249 2/2"
  gives: {verdict: correct, extracted: 1249 2/2}
- answer: '\frac{2500}{2}'
  gives: {verdict: correct, extracted: 2500/2}
- answer: '1.25 \times 10^{3}'
  gives: {verdict: correct, extracted: 1.25e3}
- answer: "1.25E+03"
  gives: {verdict: wrong, extracted: '03'}
  number-v2: {verdict: correct, extracted: '1.25e+03'}
- answer: "1000"
  expected: {answer: "1.e+03"}
  gives: {verdict: wrong, extracted: '1000'}
  number-v2: {verdict: correct, extracted: '1000'}
- answer: "First 3, then we get 1250"
  gives: {verdict: correct, extracted: '1250'}
- answer: "We get **1250** after 3 steps"
  gives: {verdict: correct, extracted: '1250'}
- answer: "We get **1250** after **3** steps"
  gives: {verdict: wrong}
- answer: "We get **1250 in 2** after 3 steps"
  gives: {verdict: wrong, extracted: '3'}
- answer: "Answer: 5 * 250 = 1250 (from 2 parts)"
  gives: {verdict: correct, extracted: '1250'}
- answer: "Answer: unsure, but near 1250"
  gives: {verdict: correct, extracted: '1250'}
- answer: '\boxed{1250} in 3 steps'
  gives: {verdict: correct, extracted: '1250'}
- answer: "#### 1250 in 3 steps"
  gives: {verdict: correct, extracted: '1250'}
- answer: "1200 or 1250"
  gives: {verdict: wrong}
- answer: "1250 or 1,250"
  gives: {verdict: correct, extracted: '1,250'}
- answer: It is not 1250
  gives: {verdict: wrong}
- answer: '1250\pi'
  gives: {verdict: wrong}
- answer: "1.2.1250"
  gives: {verdict: wrong}
- answer: "1250.4"
  expected: {answer: "1250", tolerance: 0.4}
  gives: {verdict: correct, extracted: '1250.4'}
- answer: "1250.5"
  expected: {answer: "1250", tolerance: 0.4}
  gives: {verdict: wrong, extracted: '1250.5'}
- answer: "1"
  expected: {answer: "1 or 2"}
  gives: {verdict: wrong, extracted: '1'}
- answer: "The `<think>` tag is open.\nAnswer: 1250"
  gives: {verdict: wrong}
  number-v2: {verdict: correct, extracted: '1250'}
