"""Learning to learn: MAML, and an optimizer that is itself a network."""
