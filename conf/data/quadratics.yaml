# Generated problems: |W x - y|^2, with W and y uniform in [0, 1).
_target_: normscope.families.meta.problem_data.quadratics
size: 10  # Of x.
together: 1  # A problem is the mean of this many. The original's 128 shrinks the gradients as much.
problems: 256  # In validation and in test. Training draws new ones at every step.
spec:
  takes: [path_losses]
  gives: [start, inputs, targets]
  rules:
    size: {ge: 1}
    together: {ge: 1}
    problems: {ge: 1}
