# @package _global_
# Any Keras model: model.factory=mine.make calls `make` in mine.py. See docs/own_model.md.
defaults:
  - override /data: strokes
  - override /loss: keras
  - override /optimizer: compiled
  - override /schedule: compiled
  - _self_

model:
  _target_: normscope.families.generic.model.KerasModel
  factory: normscope.families.generic.examples.small_network  # On a table, table_network.
  folder: .  # Where the factory's module is, unless it is installed.
  arguments: {}  # For the factory, as in model.arguments.width=64.
  file: null  # A .keras file to fine-tune, in place of a factory.
  custom_objects: []  # The modules with the classes and functions of yours that the file names.
  safe_mode: true  # False lets Keras run the Python lambdas in the file.
  layers: {}  # Arguments by layer pattern, as in model.layers.head.activation=softmax.
  dropout: null  # For a factory that takes it. With any, 0 turns every Dropout layer off.
  compiled: true  # False passes over the loss, metrics and optimizer that it was compiled with.
  masks: true  # False counts masked positions in the loss and the metrics.
  spec:
    takes: [input|image]
    gives: [prediction]
    sizes: [target, batch_shapes]
    optional_sizes: [batch_dtypes, columns]
    default_tasks: [classification, vanishing_point]
    factory: factory
    model_file: file
    consultant: normscope.families.generic.consulting.Consultant
    recipe: normscope.families.generic.recipe.for_a_table
    factories: [normscope.families.generic.examples.table_network]
    predictors:
      - normscope.families.generic.prediction.TablePredictor
      - normscope.families.generic.prediction.ArrayPredictor
      - normscope.families.taskonomy.prediction.TaskPredictor
    rules:
      factory: {nullable: true}
      folder: {type: path}
      file: {type: path}
      custom_objects: {type: str}
      dropout: {type: float, ge: 0, lt: 1}
