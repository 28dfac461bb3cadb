# Cross-entropy of finding an image's partner among those of the batch.
_target_: normscope.families.siamese.losses.InBatch
weight: 1.0
temperature: 0.1
spec:
  takes: [embeddings, identities]
  rules:
    weight: {gt: 0}
    temperature: {gt: 0}
