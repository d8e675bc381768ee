revisions: [comparison-v1, comparison-v2, comparison-v3]
kind: compare
vectors:
- comparisons: [{pairs: [[6, 0, 1], [4, 1, 1]]}]
  gives: [{conclusion: better, level: 0.05, met: true, interval: [0.1348, 0.8652]}]
- comparisons: [{pairs: [[5, 0, 1], [5, 1, 1]]}]
  gives: [{conclusion: inconclusive, level: 0.05, met: false, interval: [0.0545, 0.7788]}]
- comparisons: [{pairs: [[6, 1, 0], [4, 1, 1]]}]
  gives: [{conclusion: worse, level: 0.05, met: false, interval: [-0.8652, -0.1348]}]
- comparisons: [{pairs: [[6, [0, 1], 1], [4, 1, 1]]}]
  gives: [{conclusion: inconclusive, level: 0.05, met: false, interval: [-0.231, 0.8652]}]
- comparisons: [{plan: {"on": cheated}, pairs: [[6, 1, 0], [4, 0, 0]]}]
  gives: [{conclusion: better, level: 0.05, met: true, interval: [-0.8652, -0.1348]}]
- comparisons: [{plan: {margin: 0.1}, pairs: [[60, 1, 1]]}]
  gives: [{conclusion: no worse, level: 0.05, met: true, interval: [-0.0447, 0.0447]}]
- comparisons: [{plan: {margin: 0.1, require: better}, pairs: [[60, 1, 1]]}]
  gives: [{conclusion: no worse, level: 0.05, met: false, interval: [-0.0447, 0.0447]}]
- comparisons: [{plan: {margin: 0.1}, pairs: [[26, 1, 1]]}]
  gives: [{conclusion: inconclusive, level: 0.05, met: false, interval: [-0.099, 0.099]}]
- format_1: true
  comparisons: [{plan: {margin: 0.1}, pairs: [[26, 1, 1]]}]
  gives: [{conclusion: no worse, level: 0.05, met: true, interval: [-0.099, 0.099]}]
# Holm's method: only a finding hands its share of the level on.
- comparisons: [{pairs: [[12, 0, 1]]}, {pairs: [[6, 0, 1]]}]
  gives:
  - {conclusion: better, level: 0.025, met: true, interval: [0.5486, 1.0]}
  - {conclusion: better, level: 0.05, met: true, interval: [0.2917, 1.0]}
- comparisons: [{plan: {margin: 0.1}, pairs: [[80, 1, 1]]}, {pairs: [[6, 0, 1]]}]
  gives:
  - {conclusion: no worse, level: 0.025, met: true, interval: [-0.0387, 0.0387]}
  - {conclusion: inconclusive, level: 0.025, met: false, interval: [0.2258, 1.0]}
- anytime: true
  comparisons: [{pairs: [[8, 0, 1]]}]
  gives: [{conclusion: better, level: 0.05, met: true, interval: [0.0505, 1.0]}]
- anytime: true
  comparisons: [{pairs: [[7, 0, 1]]}]
  gives: [{conclusion: inconclusive, level: 0.05, met: false, interval: [-0.0377, 1.0]}]
- anytime: true
  comparisons: [{plan: {margin: 0.1}, pairs: [[60, 1, 1]]}]
  gives: [{conclusion: no worse, level: 0.05, met: true, interval: [-0.0854, 0.0854]}]
- comparisons: [{plan: {"on": usd}, pairs: &cheaper [[6, 10, 5], [4, 20, 12], [2, 40, 18]]}]
  gives: [{conclusion: better, level: 0.05, met: true, interval: [-0.8063, -0.541]}]
- anytime: true
  comparisons: [{plan: {"on": usd}, pairs: *cheaper}]
  gives: [{conclusion: inconclusive, level: 0.05, met: false, interval: [-.inf, .inf]}]
- comparisons: [{plan: {"on": usd}, pairs: [[3, 10, 5], [2, 20, 12]]}]
  gives: [{conclusion: inconclusive, level: 0.05, met: false, interval: [-.inf, .inf]}]
- comparisons: [{plan: {"on": tokens}, pairs: [[10, 5, 10], [6, 12, 20], [1, 0, 3]]}]
  gives: [{conclusion: worse, level: 0.05, met: false, interval: [0.5285, 0.6696]}]
- comparisons: [{plan: {"on": seconds, margin: 0.2}, pairs: [[10, 10, 11], [10, 11, 10]]}]
  gives: [{conclusion: no worse, level: 0.05, met: true, interval: [-0.0491, 0.0491]}]
