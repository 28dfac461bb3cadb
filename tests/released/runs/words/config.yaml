seed: 0
name: vqa_recurrent
tags: []
resume: null
model:
  backbone:
    _target_: normscope.backbones.stem.Stem
    widths:
    - 4
    - 4
    frozen: false
    end_point: null
    spec:
      rules:
        widths:
          ge: 1
          not_empty: true
        end_point:
          type: str
  hidden_dim: 8
  scale_embedding: true
  dropout: 0.05
  spec:
    takes:
    - image|regions
    - question
    gives:
    - word_logits
    - words
    sizes:
    - vocab_size
    - num_answers
    optional_sizes:
    - answer_shape
    - columns
    predictors:
    - normscope.families.vqa.prediction.VqaPredictor
    tf1: normscope.families.vqa.tf1
    rules:
      hidden_dim:
        ge: 2
        multiple_of: num_heads
      dropout:
        ge: 0
        lt: 1
      filter_dim:
        ge: 1
      num_heads:
        ge: 1
      attention_dropout:
        type: float
        ge: 0
        lt: 1
      relu_dropout:
        type: float
        ge: 0
        lt: 1
      num_steps:
        ge: 1
      num_encoder_layers:
        ge: 1
      num_decoder_layers:
        ge: 1
      recurrence:
        choices:
        - basic
        - highway
        - gru
        - act
      mix_before_layers:
        ge: 0
      highway_gate_inputs:
        choices:
        - s
        - t
        - i
        - st
        - si
        - ti
        - sti
      act_epsilon:
        gt: 0
        lt: 1
  filter_dim: 8
  num_heads: 4
  attention_dropout: null
  relu_dropout: null
  _target_: normscope.families.vqa.models.recurrent.RecurrentVqa
  recurrence: basic
  num_steps: 2
  step_signal: true
  mix_before_layers: 0
  highway_gate_inputs: i
  highway_coupled: true
  gru_ffn: false
  act_epsilon: 0.01
  head:
    _target_: normscope.families.vqa.models.word_head.WordSettings
    variant: legacy
    hidden_dim: 4
    embedding_dim: 4
    memory_dim: 4
    num_heads: 1
    initial_attention: false
    peepholes: false
    teacher_forcing: true
    dropout: 0.05
    memory_dropout: 0.0
    spec:
      rules:
        memory_dropout:
          ge: 0
          lt: 1
        variant:
          choices:
          - legacy
          - markup
        hidden_dim:
          ge: 1
        embedding_dim:
          ge: 1
        memory_dim:
          ge: 2
        num_heads:
          ge: 1
        dropout:
          type: float
          ge: 0
          lt: 1
data:
  image_size:
  - 16
  shift: 4
  flip: true
  blank_images: false
  skip_bad_images: false
  validation_fraction: 0.1
  validation_by: image
  max_question_length: 20
  tokenizer: null
  max_words: null
  max_answers: null
  max_answer_words: 2
  workers: 1
  spec:
    of_the_loop:
    - workers
    takes:
    - logits|words
    gives:
    - image
    - question
    - answers
    - answer_words
    kept:
    - image_size
    - max_question_length
    - blank_images
    - max_answer_words
    - columns
    - tokenizer
    rules:
      workers:
        ge: 1
        le: 256
      image_size:
        ge: 8
        le: 4096
        not_empty: true
      shift:
        ge: 0
        le: 256
      validation_fraction:
        ge: 0
        lt: 1
      validation_by:
        choices:
        - image
        - question
      test_fraction:
        ge: 0
        le: 1
      max_question_length:
        ge: 1
      tokenizer:
        type: str
        nullable: true
      max_words:
        type: int
        ge: 1
        nullable: true
      max_answer_words:
        type: int
        ge: 1
        nullable: true
      max_answers:
        type: int
        ge: 1
        nullable: true
  _target_: normscope.families.vqa.datasets.easy_vqa.load
loss:
  _target_: normscope.families.vqa.losses.SequenceLoss
  label_smoothing: 0.0
  spec:
    takes:
    - word_logits
    - answer_words
    rules:
      label_smoothing:
        ge: 0
        lt: 1
optimizer:
  learning_rate: 0.004
  clip_global_norm: null
  clip_variable_norm: null
  accumulate: 1
  weight_decay_loss: 0.0
  weight_decay_loss_exclude:
  - '*bias'
  - '*beta'
  weight_decay_in_total: true
  weight_noise: 0.0
  weight_noise_exclude: []
  gradient_noise: 0.0
  ema_decay: null
  groups: {}
  weight_decay_start_step: 1
  layer_decay: null
  layer_decay_starts: []
  _target_: normscope.training.muon.Muon
  beta_1: 0.9
  beta_2: 0.999
  epsilon: 1.0e-08
  gain: 0.25
  orthogonal_steps: 3
  adam_variables:
  - head
  spec:
    rules:
      beta_1:
        ge: 0
        lt: 1
      beta_2:
        ge: 0
        lt: 1
      epsilon:
        gt: 0
      gain:
        gt: 0
      orthogonal_steps:
        ge: 1
        le: 20
      adam_variables:
        type: str
schedule:
  _target_: normscope.training.schedules.WarmupCosine
  warmup_steps: 100
  decay_until: null
  final_factor: 0.0
  spec:
    rules:
      warmup_steps:
        ge: 0
      decay_until:
        type: int
        ge: 1
      final_factor:
        ge: 0
        le: 1
hardware:
  devices: auto
  cpu_replicas: 1
  threads: 1
  xla: null
  eager: false
  deterministic: false
  fast_cpu_ops: true
  precision: float32
  loss_scale: 32768.0
  loss_scale_growth_every: 2000
  slurm_port: 23456
  table_shards: null
collections:
  names:
  - norms
  - gradients
  - weights
  - updates
  - losses
  histograms:
  - norms
  every: 1
  include: []
  exclude: []
  every_layer: false
logger:
  dashboards: []
  samples: 0
  wandb:
    project: normscope
    entity: null
    mode: auto
    timeout: 15.0
    group: null
    name: null
trainer:
  steps: 3
  epochs: null
  batch_size: 8
  log_every: 1
  eval_every: 250
  eval_batches: 1
  eval_ema: true
  checkpoint_every: 500
  keep_checkpoints: 1
  monitor: eval/accuracy
  monitor_mode: max
  patience: null
  min_delta: 0.0
  train_only: []
  freeze: []
  overfit_batch: false
  profile_steps: null
init:
  checkpoint: null
  which: best
  weights: live
  include: []
  exclude: []
  rename: []
  assets: false
variational:
  variables: []
  initial_sigma: 0.007
  prior_scales:
  - 1.0
  prior_shares: []
  divergence: analytic
  weight: 1.0
  warmup_steps: 0
  examples: null
  draws: 32
choices:
  model: vqa_recurrent
  backbone: stem
  head: words
  text_encoder: null
  data: easy_vqa
  loss: vqa_words
  optimizer: muon
  schedule: cosine
  hardware: auto
  collections: norms
  logger: local
  experiment: null
  debug: null
  sweep: null
