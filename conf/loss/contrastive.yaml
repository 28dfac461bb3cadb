# Pulls one identity's embeddings together, and pushes others out to the margin.
_target_: normscope.families.siamese.losses.Contrastive
weight: 1.0
margin: 1.0  # Unit vectors are at most 2 apart.
spec:
  takes: [embeddings, identities]
  rules:
    weight: {gt: 0}
    margin: {gt: 0, le: 2}
