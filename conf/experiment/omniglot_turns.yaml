# @package _global_
# python src/train.py experiment=omniglot_turns data.root=OMNIGLOT
# omniglot, comparing images in all eight turns. The result is in docs/results.md.
defaults: [omniglot, _self_]

model:
  all_turns: true
trainer:
  eval_every: 1000
