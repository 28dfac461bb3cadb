# A search with Optuna, which needs the `optuna` extra. `sweep=optuna` is a ready-made one.
defaults:
  - sampler: tpe
  - _self_

_target_: normscope.sweeps.search.Search
n_trials: 20
n_jobs: 2  # Trials asked for at once.
params: null  # The searched keys, as on the command line.
custom_search_space: null  # A function of the config and a trial, which may suggest further keys.
storage: null  # A database's URL, to keep the study there as well.
study_name: null  # In that database. By default, the sweep's W&B group.
direction: minimize  # It follows trainer.monitor_mode. A value that contradicts that is refused.
