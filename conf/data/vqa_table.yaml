# Your own questions. Image paths are relative to the table.
defaults: [/shared/vqa_data, /shared/own_splits, _self_]
_target_: normscope.families.vqa.datasets.table.load
root: null
columns: {}  # Further inputs, as in data.columns.organ=category. See docs/columns.md.
test_fraction: 0.1  # Of the training images, when no row is marked as test.
group: auto  # The column whose equal values stay in one split, or null.
order_by: auto  # The column by which the latest rows are held out, or null.
plain_columns: false  # True reads the further columns as plain numbers, or else as categories.
spec:
  rules:
    group: {type: text, nullable: true}
    order_by: {type: text, nullable: true}
    root: {type: path, required: "a CSV, TSV, JSON or Parquet file with image, question and answer"}
