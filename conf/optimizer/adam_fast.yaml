# For model=constant, whose few weights must travel as far as the targets lie.
defaults: [adam, _self_]
learning_rate: 0.02
