# Work that is stored, and gets its grade from a later call. These revisions are in force together.
revisions: [trials-v2, outcome-v2, cost-v2]
kind: run
usual:
  lock: &rules {rules: {trials: trials-v2, outcome: outcome-v2, cost: cost-v2}}
  rows: [attempt, continues, cause, counted]
  waiting: true
vectors:
- calls:
  - {ending: signal, agent_ending: &finished {cause: finished, exit_code: 0}}
  - {ending: judge, agent_ending: *finished}
  gives:
    rows: [[1, null, signal, false], [2, 1, judge, false]]
    waiting: [c1 a 1 1]
    calls_needed: 0
- calls: [{ending: account, agent_ending: *finished}, {answer: right}]
  gives: {rows: [[1, null, account, false], [2, 1, finished, true]], waiting: [], calls_needed: 0}
# Where an early stop waits for the grade, the fourth failure is the result.
- lock: {<<: *rules, arms: {a: {}, b: {}}, comparison: {control: a, treatment: b, stop: early}}
  calls: [&failed {ending: judge, agent_ending: *finished}, *failed, *failed, *failed]
  gives:
    rows: [[1, null, judge, false], [2, 1, judge, false], [3, 1, judge, false], [4, 1, judge, true]]
    waiting: [c1 b 1 1]
    calls_needed: 1
# If a pin changes twice while the same work is graded, the agent runs again.
- calls: [{ending: drift, agent_ending: *finished}, {ending: drift, agent_ending: *finished}, {}]
  gives:
    rows: [[1, null, drift, false], [2, 1, drift, false], [3, null, finished, true]]
    waiting: []
    calls_needed: 0
# In a diagnostic, a grader's failure is the result.
- lock: {<<: *rules, kind: diagnostic}
  calls: [{ending: grader, agent_ending: *finished}]
  gives: {rows: [[1, null, grader, true]], waiting: [], calls_needed: 0}
# The work keeps its usage and its time, and is charged once. Its ids are no repeats.
- calls:
  - {ending: signal, agent_ending: *finished, <<: &seen {reported: {input: 7}, seconds: 50, provider_ids: [x]}}
  - *seen
  rows: [usage.input_tokens, charged.tokens, elapsed, repeated_ids]
  report: [spent.calls, spent.tokens, spent.seconds]
  gives:
    rows: [[7, 7, 50, []], [7, 0, 50, []]]
    report: {spent.calls: 1, spent.tokens: 7, spent.seconds: 50}
    waiting: []
    calls_needed: 0
- calls:
  - {ending: signal, agent_ending: *finished}
  - {requests: [{event: reserved, tokens: {input: 1}}]}
  gives: refused
