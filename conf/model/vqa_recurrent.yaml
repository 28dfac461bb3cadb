# @package _global_
# One transformer block, applied repeatedly to regions and words, and another to a query.
defaults:
  - /shared/vqa_transformer
  - override /backbone: stem
  - override /data: easy_vqa
  - override /loss: vqa_cross_entropy
  - override /optimizer: muon
  - _self_

model:
  _target_: normscope.families.vqa.models.recurrent.RecurrentVqa
  recurrence: basic
  num_steps: 2  # Costs time, not parameters. Under ACT, the most that a position may take.
  step_signal: true
  mix_before_layers: 0  # Layers with weights of their own, before the recurrence.
  highway_gate_inputs: i  # Any of s (state), t (the block's output) and i (the first state).
  highway_coupled: true
  gru_ffn: false
  act_epsilon: 0.01
  spec:
    tuned_for: {optimizer: [trainer.steps]}
    rules:
      recurrence: {choices: [basic, highway, gru, act]}
      mix_before_layers: {ge: 0}
      highway_gate_inputs: {choices: [s, t, i, st, si, ti, sti]}
      act_epsilon: {gt: 0, lt: 1}

trainer:
  steps: 1250  # Another optimizer gets the 3000 of the other VQA models.
