# Generated tasks: y = A sin(x - phase), with A in [0.1, 5], the phase in [0, pi] and x in [-5, 5].
_target_: normscope.families.meta.sinusoids.Sinusoids
shots: 10  # The points that a task adapts on.
queries: 30  # The points that it is scored on.
tasks: 600  # In validation and in test. Training draws new ones at every step.
spec:
  takes: [by_step]
  gives: [support_inputs, support_targets, query_inputs, vector]
  rules:
    shots: {ge: 1}
    queries: {ge: 1}
    tasks: {ge: 1}
