defaults: [adam, _self_]
_target_: keras.optimizers.AdamW
weight_decay: 0.01  # Decoupled. Biases and norm scales are spared.
spec:
  rules:
    weight_decay: {ge: 0}
