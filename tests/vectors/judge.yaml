# `asked` is the start of the digest of what the judge is sent.
revisions: [judge-v1, judge-v2]
kind: grade
usual:
  answer: Because.
  expected: {match: judge, answer: So it is., aliases: [Just so.], pass_at: 0.5}
vectors:
- judgement: {reply: !kept '{"reason": "Fine.", "score": 0.5}'}
  traits: true
  gives: {asked: 420b75338336, verdict: correct, score: 0.5, extracted: Because., needs_each_test: false, counts_unfinished_work: false}
- judgement: {reply: !kept '{"score": 0.25}'}
  gives: {asked: 420b75338336, verdict: wrong, score: 0.25, extracted: Because.}
- judgement: {reply: !kept "0.9"}
  expected: {match: judge}
  gives: {asked: 4a62d06f7642, verdict: wrong, score: 0.9, extracted: Because.}
- judgement: {reply: !kept "<think>0</think>```json\n{\"score\": 1}\n```"}
  gives: {asked: 420b75338336, verdict: correct, score: 1.0, extracted: Because.}
- judgement: {reply: !kept '{"score": 5}'}
  gives: {asked: 420b75338336, verdict: ungradable}
- judgement: {reply: !kept '{"score": "high"}'}
  gives: {asked: 420b75338336, verdict: ungradable}
- judgement: {reply: !kept 'Here: {"score": 1}'}
  gives: {asked: 420b75338336, verdict: ungradable}
- judgement: {reply: !kept 'Here: {"score": 1}', score: 1}
  gives: {asked: 420b75338336, verdict: ungradable}
  judge-v2: {asked: 420b75338336, verdict: correct, score: 1.0, extracted: Because.}
- judgement: {reply: !kept 'Here: {"score": 0}', score: 1}
  gives: {asked: 420b75338336, verdict: ungradable}
  judge-v2: refused
- judgement: {reply: !kept "1", asked: !text another question}
  gives: refused
- answer: With no judgement
  gives: refused
- judgement: {reply: !kept "1"}
  answer: ""
  gives: {verdict: ungradable}
- judgement: {reply: !kept "1"}
  answer: "Drop the `<think>` tag."
  gives: {asked: ae5b57cc7552, verdict: correct, score: 1.0, extracted: Drop the `}
  judge-v2: {asked: b2809aa94a64, verdict: correct, score: 1.0, extracted: Drop the `<think>` tag.}
- judgement: {reply: !kept "1"}
  as_json: true
  answer: '{"answer": "So."}'
  expected: {evidence: [a]}
  gives: {asked: 039165fcafa7, verdict: ungradable}
