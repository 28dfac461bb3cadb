# @package _global_
# Searches the learning rate for the best value of trainer.monitor. Other keys join the search
# from the command line: 'model.dropout=interval(0,0.5)'. Needs the `optuna` extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    n_trials: 20
    n_jobs: 1  # Trials asked for at once. Raise it together with a parallel launcher.
    sampler:
      seed: 0
      n_startup_trials: 5  # Drawn at random, before the results guide the search.
    params:
      optimizer.learning_rate: tag(log, interval(1e-5, 1e-1))
