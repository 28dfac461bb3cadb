defaults: [/shared/supervised_data, /shared/own_splits, _self_]
_target_: normscope.families.generic.table.TableData
root: null
target: [target]  # The column to predict, or several.
header: null  # False names the columns 0, 1 and so on. True insists on a header of numbers.
ignore: []  # Columns that are no inputs, such as an id.
categories: []  # Columns that look like numbers but are none, such as a postcode.
columns: {}  # Other kinds, and embeddings. See docs/columns.md.
validation_fraction: 0.1  # Of the training rows, if no `split` column gives that split.
test_fraction: 0.1
group: auto  # The column whose equal values stay in one split, or null.
order_by: auto  # The column by which the latest rows are held out, or null.
sample_weight: auto  # The column that weights the rows, as one called sample_weight does, or null.
inputs: {}  # Columns that the model takes whole, as in {title: text}. By default, its own inputs.
scale_targets: null  # Where that changes no meaning. True always standardises them, and false never.
plain_columns: false  # True reads every column as plain numbers, or else as categories.
spec:
  named_inputs: inputs
  kept: [task, target, ignore, categories, columns, sample_weight, inputs, scale_targets, plain_columns]
  rules:
    group: {type: text, nullable: true}
    order_by: {type: text, nullable: true}
    sample_weight: {type: text, nullable: true}
    scale_targets: {type: bool}
    header: {type: bool}
    root: {type: path, required: "a CSV or Parquet file with a row for each example"}
    target: {not_empty: true}
    ignore: {type: str}
    categories: {type: str}
