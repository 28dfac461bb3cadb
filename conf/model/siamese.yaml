# @package _global_
# Several images through one encoder, and a head that compares them.
defaults:
  - /shared/head_model
  - override /backbone: convnet
  - override /data: rooms
  - override /loss: by_task
  - override /optimizer: adam
  - _self_

model:
  _target_: normscope.families.siamese.model.Siamese
  head_layers: 3
  embedding_dim: 64  # For data.task=pairs.
  all_turns: false  # For pairs, outside training: joins the embeddings of all turns and mirrors.
  spec:
    takes: [images]
    gives: [prediction, embeddings]
    default_tasks: [fix_pose, pairs]
    evaluable: [all_turns]
    predictors:
      - normscope.families.siamese.prediction.EmbeddingPredictor
      - normscope.families.taskonomy.prediction.TaskPredictor
    rules:
      embedding_dim: {ge: 2}

trainer:
  steps: 4000
  batch_size: 32
  eval_every: 500
