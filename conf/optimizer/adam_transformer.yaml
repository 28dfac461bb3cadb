# Adam as tensor2tensor set it for its transformers.
defaults: [adam, _self_]
learning_rate: 0.001
beta_2: 0.997
epsilon: 1.0e-9
