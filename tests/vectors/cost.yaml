revisions: [cost-v1, cost-v2]
kind: run
usual:
  cases: 9
  rows: [usage.input_tokens, usage.usd, charged.tokens, charged.usd, charged.assumed_tokens, charged.assumed_usd]
  lock: {prices: &prices {m: {input: 2, output: 10, cached: 1}, dear: {input: 20, output: 100}}}
vectors:
# By the runtime's own count.
- calls:
  - {}
  - {reported: {input: 1000, cached: 400, output: 100}}
  - {reported: {input: 1000, cache_write: 600, cache_write_1h: 200}}
  - {reported: {input: 1000}, models_seen: [dear], served_as: [dear]}
  - {reported: {input: 3000}, reported_by_helpers: {dear: {input: 1000}}}
  - {reported: {input: 3000}, reported_by_helpers: {unpriced: {input: 1000}}}
  gives:
    rows:
    - [null, null, null, null, 0, 0.0]
    - [1000, 0.0026, 1100, 0.0026, 0, 0.0]
    - [1000, null, 1000, 0.0026, 0, 0.0006]
    - [1000, 0.02, 1000, 0.02, 0, 0.0]
    - [3000, 0.024, 3000, 0.024, 0, 0.0]
    - [3000, null, 3000, 0.006, 0, 0.002]
- lock: {}
  calls: [{reported: {input: 1000}}]
  gives: {rows: [[1000, null, 1000, null, 0, 0.0]]}
- lock: {prices: *prices, limits: {tokens_per_call: 500}}
  calls: [{}, {tokens_at_least: 800}]
  gives: {rows: [[null, null, 500, 0.005, 500, 0.005], [null, null, 800, 0.008, 800, 0.008]]}
- lock: {limits: {tokens_per_call: 500}}
  calls: [{}]
  gives: {rows: [[null, null, 500, null, 500, 0]]}
- lock: {prices: *prices, arms: {a: {provider: {url: u}}}}
  calls: [{}]
  gives: {rows: [[0, 0.0, 0, 0.0, 0, 0.0]]}
# By the gateway's requests.
- calls:
  - requests: [&reserve {event: reserved, tokens: {input: 2000, output: 500}}, &answer {event: answered, tokens: {input: 1000, output: 100}}]
  - requests: [*reserve]
  - requests: [*reserve, {event: rejected}]
  - requests: [*reserve, {event: answered}]
  - requests: [*reserve, {event: cut, tokens: {input: 9000}, usd: 1}]
  - requests: [*reserve, {<<: *answer, model: dear}]
  - requests: [*reserve, {<<: *answer, usd: 0.5}]
  - requests: [*reserve, {<<: *answer, tiers: [priority]}]
  - requests: [*reserve, {<<: *answer, tiers: [unheard-of], other_tokens: {audio: 10}}]
  gives:
    rows:
    - [1000, 0.003, 1100, 0.003, 0, 0.0]
    - [null, null, 2500, 0.01, 2500, 0.01]
    - [0, 0.0, 0, 0.0, 0, 0.0]
    - [null, null, 2500, 0.01, 2500, 0.01]
    - [null, null, 9000, 1.0, 9000, 1.0]
    - [1000, 0.03, 1100, 0.03, 0, 0.0]
    - [1000, 0.5, 1100, 0.5, 0, 0.0]
    - [1000, null, 1100, 0.0075, 0, 0.0045]
    - [1000, null, 1100, 0.03, 0, 0.027]
- calls:
  - requests: [{<<: *reserve, model: unpriced}, *answer]
  - requests: [{<<: *reserve, model: unpriced}, {<<: *answer, usd: 0.5}]
  - requests: [{<<: *reserve, usd: 2}]
  - requests: [{event: reserved, tokens: {input: 1000, cache_write_1h: 1}}]
  gives:
    rows:
    - [1000, null, 1100, null, 0, 0.0]
    - [1000, 0.5, 1100, 0.5, 0, 0.0]
    - [null, null, 2500, 2.0, 2500, 2.0]
    - [null, null, 1000, 0.004, 1000, 0.004]
- rows: [charged.over_reserve_tokens, charged.over_reserve_usd]
  calls:
  - requests: [*reserve, &more {event: answered, tokens: {input: 2000, output: 1500}}]
  - requests: [{<<: *reserve, model: unpriced}, {<<: *more, usd: 0.5}]
  gives: {rows: [[1000, 0.009], [1000, 0.0]]}
- rows: [usage.input_tokens, judge_usage.input_tokens, charged.tokens, charged.usd]
  calls:
  - {reported: {input: 10}, requests: &judged [{<<: *reserve, by_judge: true}, {<<: *answer, by_judge: true}]}
  - {requests: *judged}
  gives: {rows: [[10, 1000, 1110, 0.00302], [null, 1000, null, null]]}
- lock: {prices: {m: {input: 2, output: 10, cached: 1, tiers: {priority: 2}, above: [{tokens: 1500, input: 4, output: 20}]}}}
  calls:
  - requests: [*reserve]
  - requests: [*reserve, {<<: *answer, tiers: [priority]}]
  - requests: [*reserve, {event: answered, tokens: {input: 2000, cached: 1000}}]
  - {reported: {input: 2000}}
  gives:
    rows:
    - [null, null, 2500, 0.04, 2500, 0.04]
    - [1000, 0.006, 1100, 0.006, 0, 0.0]
    - [2000, 0.006, 2000, 0.006, 0, 0.0]
    - [2000, null, 2000, 0.008, 0, 0.004]
- calls: [{requests: [*answer]}]
  gives: refused
- calls: [{requests: [{<<: *reserve, request: 2}]}]
  gives: refused
- rows: [elapsed]
  calls: [{seconds: 2}, {}, {seconds: 0.5}]
  gives: {rows: [[2.0], [2.0], [2.5]]}
