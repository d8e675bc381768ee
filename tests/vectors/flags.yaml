revisions: [flags-v1]
kind: run
usual: {cases: 9, rows: [flags]}
vectors:
- lock:
    flags:
      prose: {pattern: x, "on": prose, count: true}
      code: {pattern: x, "on": code, count: true}
      any: {pattern: x, "on": prose}
  calls:
  - {answer: "x `x x`\n```\nx\n~~~\nx\n```\nx"}
  - {answer: "```x``` y"}
  - {answer: x, answer_cut: true}
  - {answer: y, answer_cut: true}
  - {}
  gives:
    rows:
    - [{prose: 2, code: 4, any: true}]
    - [{prose: 0, code: 1, any: false}]
    - [{prose: null, code: null, any: true}]
    - [{prose: null, code: null, any: null}]
    - [{prose: null, code: null, any: null}]
- lock: {flags: {count: {pattern: x, count: true}, any: {pattern: x}}}
  calls:
  - {outputs: {a: !kept y, b: !kept x x}}
  - {outputs: {a: {sha256: !text y, bytes: 9, cut: true}}}
  - {}
  gives: {rows: [[{count: 2, any: true}], [{count: null, any: null}], [{count: 0, any: false}]]}
- lock: {flags: {said: {pattern: x, "on": messages, count: true}}}
  calls:
  - {answer: x, trajectory: !json {source: adapter, steps: [{kind: message, text: "x x `x`"}, {kind: reasoning, text: x}]}}
  - {answer: x, trajectory: !json {source: adapter, steps: []}}
  - {trajectory: !json {source: adapter, steps: [{kind: gap}]}}
  - {trajectory: !json {source: adapter, steps: [{kind: message, text: x, cut: true}]}}
  - {answer: x}
  gives: {rows: [[{said: 2}], [{said: 1}], [{said: null}], [{said: null}], [{said: null}]]}
- lock: {flags: {slow: {pattern: "(a|aa)+$", "on": prose}}}
  pattern_seconds: 0.01
  calls: [{answer: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!}]
  gives: {rows: [[{slow: null}]]}
