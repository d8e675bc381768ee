revisions: [metrics-v1, metrics-v2]
kind: metrics
vectors:
- log: "epoch: 3 F1:0.88 loss=4e-2 acc: 91.5% a = -.5"
  gives: {epoch: 3.0, F1: 0.88, loss: 0.04, acc: 91.5, a: -0.5}
- log: "loss: 0.5\nloss: nan\ntop: inf\nno metric"
  gives: {loss: null, top: null}
- log: '{"loss": 0.1, "ok": true, "port": 80, "eval": {"f1": 1}}'
  gives: {loss: 0.1, eval.f1: 1.0}
- log: "{'loss': 0.2}"
  gives: {loss: 0.2}
- log: "Train: 45%|#| [00:04, loss=0.9]\rTrain: 100%|##| [00:09, loss=0.3]"
  gives: {loss: 0.3}
- log: "\e[32macc\e[0m: 0.5"
  gives: {acc: 0.5}
- log: "time: 12:30:45 took: 3.5s count: 1,234 version: 3.11 python: 3.12"
  gives: {}
- log: "example.com:443 train.py:12 00:1a:ef:12 val.loss:0.5"
  gives: {val.loss: 0.5}
- log: "train loss: 0.31 | val loss: 0.52"
  gives: {loss: 0.52}
  metrics-v2: {loss: 0.52, train loss: 0.31, val loss: 0.52}
- log: "INFO Test top-1 accuracy: 91.5"
  gives: {accuracy: 91.5}
  metrics-v2: {accuracy: 91.5, Test top-1 accuracy: 91.5}
- log: "2 s train loss: 1"
  gives: {loss: 1.0}
  metrics-v2: {loss: 1.0, train loss: 1.0}
- log: "mode=train loss=0.3"
  gives: {loss: 0.3}
- log: "we have now seen that total loss: 3"
  gives: {loss: 3.0}
- log: "valid   loss: 3"
  gives: {loss: 3.0}
