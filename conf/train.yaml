# The keys that every run has. docs/configuration.md describes them; the groups' files add theirs.
defaults:
  - _self_
  - shared/hydra
  - backbone: null
  - data: easy_vqa
  - loss: vqa_cross_entropy
  - optimizer: adam
  - schedule: cosine
  - hardware: auto
  - collections: norms
  - logger: all
  - model: vqa_recurrent  # After the groups above, so that it can choose their defaults.
  - head: null  # After the model, so that it can choose the loss.
  - text_encoder: null
  - experiment: null
  - debug: null
  - sweep: null

seed: 0
name: ${hydra:runtime.choices.model}
tags: []
resume: null

trainer:
  steps: 1000
  epochs: null  # Replaces `steps` when set.
  stop_at: null  # A step at which the run stops, without a test, and with its schedule unchanged.
  batch_size: 64  # Over all replicas and accumulation slices.
  shuffle: true
  leave_out: []  # Training examples, by their names or the first words of those.
  log_every: 25
  eval_every: 250
  eval_batches: null
  eval_ema: true
  checkpoint_every: 500
  keep_checkpoints: 3
  monitor: eval/losses/total
  monitor_mode: auto
  patience: null  # Evaluations without improvement before the run stops.
  min_delta: 0.0
  train_only: []
  freeze: []
  overfit_batch: false
  profile_steps: null

optimizer:
  clip_global_norm: null
  clip_variable_norm: null
  clip_value: null
  accumulate: 1
  update_every: 1  # Steps whose gradients are averaged for one update.
  weight_decay_exclude: null  # Of the class's decay and the next. Null spares biases and norm scales.
  weight_decay_gradient: 0.0  # Adds this times a variable to its gradient, and to no loss.
  weight_decay_loss: 0.0
  weight_decay_loss_exclude: ["*bias", "*beta"]
  weight_decay_in_total: true
  weight_decay_start_step: 1
  weight_noise: 0.0
  weight_noise_exclude: []
  gradient_noise: 0.0
  ema_decay: null
  ema_overwrite_every: null
  like_fit: false  # A compiled model turns this on. See docs/configuration.md.
  earlier_steps: 0  # Those that a saved model's optimizer has taken.
  groups: {}  # By name: `variables`, `minimizes`, `start_step`, and optimizer keys of its own.
  layer_decay: null
  layer_decay_starts: []
  base_model: []  # The size at which the rate was tuned, as in [model.hidden_dim=64]. See docs/width.md.
  scale_init: null  # Whether the initial weights are scaled too. Null means only under SGD.

hardware:
  threads: null  # All cores that the process may use.
  xla: null  # On a GPU, where it is known to work.
  eager: false
  deterministic: false
  fast_cpu_ops: true  # False takes TensorFlow's plain ops, as a GPU does.
  precision: float32
  loss_scaling: null  # Under mixed_float16.
  loss_scale: 32768.0  # The first one.
  loss_scale_growth_every: 2000
  slurm_port: 23456
  table_shards: null  # Under parameter_server: parts of a large embedding. Null is one a server.

collections:
  every: ${trainer.log_every}
  include: []
  exclude: []
  every_layer: false  # Also for a model that marks norms itself.
  probe_examples: null  # For `changes` and `spectra`. Null takes the first batch.

logger:
  samples: 8
  wandb:
    project: ${oc.env:WANDB_PROJECT,normscope}
    entity: ${oc.env:WANDB_ENTITY,null}
    group: ${oc.env:WANDB_RUN_GROUP,null}  # In a sweep, null means the sweep's own.
    name: ${oc.env:WANDB_NAME,null}  # Null means `name`, or in a sweep the job's settings.
    mode: auto
    timeout: 15.0  # Seconds.
    send_samples: false  # Pictures and predictions of your own data. Generated data always goes.

init:
  checkpoint: null
  which: best  # Or last, or the step of any checkpoint that is kept.
  weights: live
  include: []
  exclude: []
  rename: []
  assets: false

variational:  # See docs/methods.md.
  variables: []
  initial_sigma: 0.007
  prior_scales: [1.0]
  prior_shares: []
  divergence: analytic
  weight: 1.0
  warmup_steps: 0
  examples: null
  draws: 32
