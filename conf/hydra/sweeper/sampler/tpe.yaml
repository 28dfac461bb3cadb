# The tree-structured Parzen estimator. A null setting is left to Optuna, and a null seed is 0.
_target_: optuna.samplers.TPESampler
seed: null
n_startup_trials: 10
n_ei_candidates: 24
consider_prior: null
prior_weight: null
consider_magic_clip: null
consider_endpoints: null
multivariate: false
warn_independent_sampling: null
