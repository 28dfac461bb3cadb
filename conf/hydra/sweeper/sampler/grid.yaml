# Each combination once, up to n_trials of them.
_target_: optuna.samplers.GridSampler
