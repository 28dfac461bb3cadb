# @package _global_
# With -m: every job of the sweep, with three seeds.
hydra:
  sweeper:
    params:
      seed: 0,1,2
