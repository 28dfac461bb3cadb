# @package _global_
defaults:
  - override /data: toy_reviews
  - override /loss: toy_scores
  - override /optimizer: sgd
  - override /schedule: constant
  - _self_

model:
  _target_: toy_texts.TextModel
  corpus: ""
  spec:
    takes: [input/text]
    gives: [prediction/score, prediction/echo]

trainer:
  steps: 4
  batch_size: 8
  log_every: 1
  checkpoint_every: 2

collections:
  every: 1
