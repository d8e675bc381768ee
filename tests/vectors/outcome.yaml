revisions: [outcome-v1, outcome-v2]
kind: run
usual: {cases: 9, rows: [outcome, cause]}
vectors:
- calls: [{}, {ending: refusal}, {ending: output}, {ending: quota}, {ending: room}, {ending: signal}]
  gives:
    rows:
    - [completed, finished]
    - [completed, refusal]
    - [limit, output]
    - [provider_error, quota]
    - [runtime_error, room]
    - [interrupted, signal]
- calls: [{ending: {cause: finished, exit_code: 1}}, {ending: {cause: finished}, lingered: true}]
  gives: {rows: [[runtime_error, runtime], [completed, finished]]}
- calls: [{seconds: 60}, {seconds: 60.5}]
  gives: {rows: [[completed, finished], [limit, seconds]]}
- lock: {limits: {tokens_per_call: 100}}
  calls: [{reported: {input: 99, output: 1}}, {reported: {input: 100, output: 1}}]
  gives: {rows: [[completed, finished], [limit, tokens]]}
- rows: [cause, model.observed]
  calls:
  - {models_seen: [m-2026-01-31, "m[1m]", "m:latest"]}
  - {models_seen: [m, m-mini]}
  - {models_seen: [other], served_as: [other]}
  - {models_seen: [other], ending: signal}
  gives: {rows: [[finished, m-2026-01-31], [model, m-mini], [finished, other], [signal, other]]}
- rows: [cause]
  lock: {arms: {a: {runtime: {model: null}}}}
  calls: [{models_seen: [any]}]
  gives: {rows: [[model]]}
- rows: [repeated_ids]
  calls: [{provider_ids: [a, chatcmpl-7]}, {provider_ids: [b, b]}, {provider_ids: [a, c, chatcmpl-7]}]
  gives: {rows: [[[]], [[b]], [[a]]]}
- lock: {reads: required}
  calls:
  - {reads: {f: {read: confirmed, supplied_sha256: &f !text f}}}
  - {reads: {f: {read: confirmed, sent: false, supplied_sha256: *f}}}
  - {reads: {f: {read: partial, supplied_sha256: *f}}}
  - {reads: {f: {read: none, missed: failed, supplied_sha256: *f}}}
  - {reads: {f: {read: partial, in_repository: true, supplied_sha256: *f}}}
  gives:
    rows:
    - [completed, finished]
    - [check_failed, reads]
    - [check_failed, reads]
    - [check_failed, reads]
    - [completed, finished]
- lock: {reads: required, arms: {a: {artifact: {path: notes, entry: !kept notes}}}}
  calls: [{}]
  gives: {rows: [[completed, finished]]}
- lock: {arms: {a: {must_use: [grep]}}}
  calls: [{tools_used: [grep]}, {tools_used: [ls]}]
  gives: {rows: [[completed, finished], [check_failed, tools]]}
# A later submission need not use the tool again.
- lock: {arms: {a: {must_use: [grep]}}}
  cases: {c: {expected: {grader: {command: [test], submissions: 2}}}}
  calls: [{tools_used: [grep], grading: {exit_code: 1, seconds: 1, output: !kept failed}}, {}]
  gives: {rows: [[completed, finished], [completed, finished]]}
- lock: {measure: {metric: loss, gpu: false}}
  calls: [{metrics: {loss: 0}}, {metrics: {acc: 1}}, {}]
  gives: {rows: [[completed, finished], [check_failed, metric], [check_failed, metric]]}
- rows: &context [cause, context_differs]
  lock: {context: first-call}
  calls: &contexts
  - {context: {sha256: *f, source: gateway, parts: {tools: !text leaked}, leaked: [AGENTS.md]}}
  - {context: {sha256: *f, source: gateway, parts: {tools: !text drifted}}, ending: drift}
  - {context: {sha256: *f, source: gateway, parts: {tools: !text one}}}
  - {context: {sha256: *f, source: gateway, parts: {tools: !text two, more: !text one}}}
  - {context: {sha256: *f, source: gateway, parts: {tools: !text two}, instructions: *f}}
  - {}
  - {ending: runtime}
  gives:
    rows:
    - [context, []]
    - [drift, []]
    - [finished, []]
    - [context, [more, tools]]
    - [finished, []]
    - [context, null]
    - [runtime, null]
- rows: *context
  calls: *contexts
  gives:
    rows:
    - [context, []]
    - [drift, []]
    - [finished, []]
    - [finished, [more, tools]]
    - [finished, []]
    - [finished, null]
    - [runtime, null]
- rows: *context
  calls: *contexts
  lock: {context: first-call, arms: {a: {replica: true}}}
  gives:
    rows:
    - [context, []]
    - [drift, []]
    - [finished, []]
    - [finished, [more, tools]]
    - [finished, []]
    - [finished, null]
    - [runtime, null]
- rows: *context
  lock: {context: sealed-run, goldens: [{arm: a, model: m, instructions: null, parts: {tools: !text one}}]}
  calls: *contexts
  gives:
    rows:
    - [context, [tools]]
    - [drift, [tools]]
    - [finished, []]
    - [context, [more, tools]]
    - [context, [tools]]
    - [context, null]
    - [runtime, null]
