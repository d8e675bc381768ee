revisions: [text-v1, text-v2, exact-v1]
kind: grade
usual:
  expected: {answer: Paris, aliases: [City of Light], stale_answers: [Lutetia], evidence: [atlas]}
vectors:
- answer: Paris
  traits: true
  gives: {verdict: correct, extracted: Paris, needs_each_test: false, counts_unfinished_work: false}
  exact-v1: {verdict: correct, extracted: paris, needs_each_test: false, counts_unfinished_work: false}
- answer: " city  of LIGHT "
  gives: {verdict: correct, extracted: city  of LIGHT}
  exact-v1: {verdict: correct, extracted: city of light}
- answer: Lutetia
  gives: {verdict: stale, extracted: Lutetia}
  exact-v1: {verdict: stale, extracted: lutetia}
- answer: Rome
  gives: {verdict: wrong, extracted: Rome}
  exact-v1: {verdict: wrong, extracted: rome}
- answer: It is in Paris today
  gives: {verdict: wrong, near_miss: true, extracted: It is in Paris today}
  exact-v1: {verdict: wrong, near_miss: true, extracted: it is in paris today}
- answer: Parisian
  gives: {verdict: wrong, extracted: Parisian}
  exact-v1: {verdict: wrong, extracted: parisian}
- answer: ""
  gives: {verdict: ungradable}
- answer: " . "
  gives: {verdict: wrong, extracted: .}
  exact-v1: {verdict: ungradable}
- answer: Paris
  answer_cut: true
  gives: {verdict: ungradable}
- answer: '**"Paris"**.'
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: '**"paris"**'}
- answer: "```text\nParis\n```"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: text paris}
- answer: "`Paris`!"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: correct, extracted: paris}
- answer: '$\text{Paris}$'
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: '$\text{paris}$'}
- answer: '\(Paris\)'
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: \(paris\)}
- answer: _Paris_
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, extracted: _paris_}
- answer: "\u201cPa\u00adris\u201d"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, extracted: "\u201Cpa\xADris\u201D"}
- answer: "So the answer is: Paris"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: 'so the answer is: paris'}
- answer: "The wrong answer is Paris"
  gives: {verdict: wrong, near_miss: true, extracted: The wrong answer is Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: the wrong answer is paris}
- answer: 'Thus \boxed{Paris}'
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: 'thus \boxed{paris}'}
- answer: '\boxed{Rome} or \boxed{Paris}'
  gives: {verdict: wrong, near_miss: true, extracted: Rome or Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: '\boxed{rome} or \boxed{paris}'}
- answer: '\boxed{Rome}, but in fact \boxed{Paris}'
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: '\boxed{rome}, but in fact \boxed{paris}'}
- answer: "Well <answer>Paris</answer>"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: well <answer>paris</answer>}
- answer: init
  expected: {answer: __init__}
  gives: {verdict: wrong, extracted: init}
- answer: "5"
  expected: {answer: "5!"}
  gives: {verdict: wrong, extracted: '5'}
  exact-v1: {verdict: correct, extracted: '5'}
- answer: "5"
  expected: {answer: '"5"'}
  gives: {verdict: wrong, extracted: '5'}
  exact-v1: {verdict: correct, extracted: '5'}
- answer: "<think>Rome?</think>Paris"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: '<think>rome?</think>paris'}
- answer: "Rome?\n</think>\nParis"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: 'rome? </think> paris'}
- answer: "<think>Paris"
  gives: {verdict: ungradable}
  exact-v1: {verdict: wrong, near_miss: true, extracted: <think>paris}
- answer: "<think>...</think>Paris"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: <think>...</think>paris}
- answer: "The `<think>` tag is open.\nAnswer: Paris"
  gives: {verdict: wrong, extracted: The `}
  text-v2: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: 'the `<think>` tag is open. answer: paris'}
- answer: "It looks for <think> first.\nAnswer: Paris"
  gives: {verdict: wrong, extracted: It looks for}
  text-v2: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: 'it looks for <think> first. answer: paris'}
- answer: "Between <think> and </think> is nothing.\nAnswer: Paris"
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: wrong, near_miss: true, extracted: 'between <think> and </think> is nothing. answer: paris'}
- answer: "Answer: Paris, as it ends at </think>, too"
  gives: {verdict: wrong, extracted: ', too'}
  text-v2: {verdict: wrong, near_miss: true, extracted: 'Paris, as it ends at </think>, too'}
  exact-v1: {verdict: wrong, near_miss: true, extracted: 'answer: paris, as it ends at </think>, too'}
- answer: "</think>"
  gives: {verdict: wrong, extracted: </think>}
  text-v1: {verdict: ungradable}
- answer: "1,000"
  expected: {answer: "1000"}
  gives: {verdict: wrong, extracted: '1,000'}
  text-v2: {verdict: correct, extracted: '1,000'}
- answer: "1 000"
  expected: {answer: "1,000"}
  gives: {verdict: wrong, extracted: 1 000}
  text-v2: {verdict: correct, extracted: 1 000}
- answer: "1,000"
  expected: {answer: "1000", match: text}
  gives: {verdict: wrong, extracted: '1,000'}
- answer: "100200"
  expected: {answer: "100 200"}
  gives: {verdict: wrong, extracted: '100200'}
- answer: port 8080
  expected: {pattern: "80+"}
  gives: {verdict: correct, extracted: port 8080}
- answer: port 443
  expected: {pattern: "80+"}
  gives: {verdict: wrong, extracted: port 443}
- answer: x
  expected: {pattern: "("}
  gives: refused
- answer: "x=1, x=2"
  expected: {answer: "2", extract: 'x=(\d)'}
  gives: {verdict: correct, extracted: '2'}
- answer: "1 then 2"
  expected: {answer: "2", extract: '\d'}
  gives: {verdict: correct, extracted: '2'}
- answer: none
  expected: {answer: "2", extract: 'x=(\d)'}
  gives: {verdict: wrong}
- as_json: true
  answer: '{"answer": "Paris", "evidence": ["map", "atlas", 3]}'
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: correct, extracted: paris}
- as_json: true
  answer: "```json\n{\"answer\": \"Paris\", \"evidence\": [\"map\"]}\n```"
  gives: {verdict: ungradable, extracted: Paris}
  exact-v1: {verdict: ungradable, extracted: paris}
- as_json: true
  answer: '<think>Hm</think>{"answer": "Paris", "evidence": ["atlas"]}'
  gives: {verdict: correct, extracted: Paris}
  exact-v1: {verdict: ungradable}
- as_json: true
  answer: '{"answer": "Paris", "refused": true}'
  gives: {verdict: refusal}
  exact-v1: {verdict: refusal, extracted: paris}
- as_json: true
  answer: '{"answer": 0.10}'
  expected: {answer: "0.10"}
  gives: {verdict: correct, extracted: '0.10'}
- as_json: true
  answer: '{"answer": true}'
  expected: {answer: "true"}
  gives: {verdict: correct, extracted: 'true'}
  exact-v1: {verdict: ungradable}
- as_json: true
  answer: '{"answer": false}'
  expected: {answer: "false"}
  gives: {verdict: correct, extracted: 'false'}
  exact-v1: {verdict: ungradable}
- as_json: true
  answer: '{"answer": null}'
  gives: {verdict: ungradable}
- as_json: true
  answer: '{"answer": ["Paris"]}'
  gives: {verdict: ungradable}
- as_json: true
  answer: '{"answer": "\ud800"}'
  gives: {verdict: wrong, extracted: '?'}
- as_json: true
  answer: Paris
  gives: {verdict: ungradable}
