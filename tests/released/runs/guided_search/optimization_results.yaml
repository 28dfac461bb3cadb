name: optuna
best_params:
  optimizer.learning_rate: 0.0015676677195506068
best_value: 1.3963539600372314
