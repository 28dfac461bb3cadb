# With one objective, this is `tpe`. A null setting is left to Optuna, and a null seed is 0.
_target_: optuna.samplers.TPESampler
seed: null
n_startup_trials: 10
n_ehvi_candidates: 24
consider_prior: null
prior_weight: null
consider_magic_clip: null
consider_endpoints: null
