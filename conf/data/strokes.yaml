# Generated 16 x 16 images of a line in one of four directions, for trying a model out.
_target_: normscope.families.generic.examples.strokes
size: 2000
spec:
  takes: [prediction]
  gives: [input, label]
  vocabularies: normscope.families.generic.vocabularies
  rules:
    size: {ge: 10}
