# @package _global_
# Runs the command, or each job of its sweep, with three seeds.
hydra:
  sweeper:
    params:
      seed: 0,1,2
