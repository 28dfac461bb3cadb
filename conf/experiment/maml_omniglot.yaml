# @package _global_
# python src/train.py experiment=maml_omniglot data.root=OMNIGLOT
# Five-way one-shot classification. The result is in docs/results.md.
defaults:
  - override /model: maml
  - override /data: image_folder
  - override /optimizer: adam
  - _self_

data:
  task: episodes
  image_size: [28, 28]
  turned_classes: true
model:
  grey: true
  invert: true
trainer:
  steps: 2500
  eval_every: 500
  batch_size: 8
  monitor: eval/accuracy
