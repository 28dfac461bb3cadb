# @package _global_
model:
  hidden_dim: 64
  scale_embedding: true  # By the root of hidden_dim. A text encoder is never scaled.
  dropout: 0.05  # 0 turns all dropout off, whatever the other rates say.
  spec:
    takes: [image|regions, question]
    gives: [logits]
    sizes: [vocab_size, num_answers]
    optional_sizes: [answer_shape, columns]
    predictors: [normscope.families.vqa.prediction.VqaPredictor]
    tf1: normscope.families.vqa.tf1
    rules:
      hidden_dim: {ge: 2}
      dropout: {ge: 0, lt: 1}

trainer:
  steps: 3000
  monitor: eval/accuracy
