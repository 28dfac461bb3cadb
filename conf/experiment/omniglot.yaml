# @package _global_
# python src/train.py experiment=omniglot data.root=OMNIGLOT
# The result is in docs/results.md.
defaults:
  - override /model: siamese
  - override /backbone: convnet
  - override /data: image_folder
  - override /loss: in_batch
  - _self_

data:
  task: pairs
  image_size: [48, 48]
  episodes: 60
  jitter: 0.15
  turned_classes: true
  family_run: 32
model:
  backbone:
    widths: [24, 64, 96, 128]
    depths: [1, 2, 2, 1]
  representation_dim: 128
  head_layers: 2
  hidden_dim: 512
  embedding_dim: 128
optimizer:
  learning_rate: 0.003
loss:
  temperature: 0.07
trainer:
  steps: 4000
  batch_size: 64
  eval_every: 500
  monitor: eval/one_shot_accuracy
