revisions: [choice-v1, choice-v2]
kind: grade
usual:
  expected: {answer: B, aliases: [Paris], stale_answers: [C]}
vectors:
- answer: B
  traits: true
  gives: {verdict: correct, extracted: B, needs_each_test: false, counts_unfinished_work: false}
- answer: (b)
  gives: {verdict: correct, extracted: B}
- answer: C
  gives: {verdict: stale, extracted: C}
- answer: D
  gives: {verdict: wrong, extracted: D}
- answer: Paris
  gives: {verdict: correct, extracted: Paris}
- answer: "**B.** Paris"
  gives: {verdict: correct, extracted: B}
- answer: '\boxed{\text{B}}'
  gives: {verdict: correct, extracted: B}
- answer: "A seems likely. Answer: option b"
  gives: {verdict: correct, extracted: B}
- answer: "Answer: B or D"
  gives: {verdict: wrong, extracted: B or D}
- answer: "Answer: A city, of course"
  gives: {verdict: wrong, extracted: 'A city, of course'}
- answer: "Let me think about A.\n\nB"
  gives: {verdict: correct, extracted: B}
- answer: I would choose B here
  gives: {verdict: correct, extracted: B}
- answer: I would not choose B here
  gives: {verdict: wrong, extracted: I would not choose B here}
- answer: Surely B is the correct one
  gives: {verdict: correct, extracted: B}
- answer: "B) Paris. Some would pick D"
  gives: {verdict: correct, extracted: B}
- answer: "I pick B. No, I pick D"
  gives: {verdict: wrong, extracted: 'I pick B. No, I pick D'}
- answer: The capital (B) fits
  gives: {verdict: correct, extracted: B}
- answer: Here (B) is wrong
  gives: {verdict: wrong, extracted: Here (B) is wrong}
- answer: "A. Rome\nB. Paris"
  gives: {verdict: wrong, extracted: "A. Rome\nB. Paris"}
- answer: No idea
  gives: {verdict: wrong, extracted: No idea}
- answer: "The `<think>` tag is open.\nAnswer: B"
  gives: {verdict: wrong, extracted: The `}
  choice-v2: {verdict: correct, extracted: B}
- answer: "Answer: it depends on B"
  gives: {verdict: wrong, extracted: it depends on B}
