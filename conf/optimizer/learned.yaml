# The rule that a run of model=learned_optimizer found. See docs/methods.md.
_target_: normscope.training.learned_optimizer.Learned
run: null
learning_rate: 1.0  # Multiplies the rule's own step.
memory_gigabytes: null  # A model that needs more is refused. Null means what the machine has free.
spec:
  resumable: [run]  # Only the rule's sizes count then, since a checkpoint has its weights.
  rules:
    run: {type: path}
    memory_gigabytes: {type: float, gt: 0}
