# @package _global_
# Searches the settings that every model has. Needs the `optuna` extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    n_trials: 50
    n_jobs: 1
    sampler:
      seed: 0
    params:
      optimizer.learning_rate: tag(log, interval(1e-5, 1e-1))
      trainer.batch_size: choice(16, 32, 64)
      optimizer.clip_global_norm: tag(log, interval(0.1, 100.0))
