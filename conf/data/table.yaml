defaults: [/shared/supervised_data, _self_]
_target_: normscope.families.generic.table.TableData
root: null
target: [target]  # The column to predict, or several.
ignore: []  # Columns that are no inputs, such as an id.
categories: []  # Columns that look like numbers but are none, such as a postcode.
columns: {}  # Other kinds, and embeddings. See docs/columns.md.
validation_fraction: 0.1  # Of the training rows, if no `split` column gives that split.
test_fraction: 0.1
spec:
  kept: [task, target, ignore, categories, columns]
  rules:
    root: {type: path, required: "a CSV or Parquet file with a row for each example"}
    target: {not_empty: true}
    ignore: {type: str}
    categories: {type: str}
