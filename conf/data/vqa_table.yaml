# Your own questions. Image paths are relative to the table.
defaults: [/shared/vqa_data, _self_]
_target_: normscope.families.vqa.datasets.table.load
root: null
columns: {}  # Further inputs, as in data.columns.organ=category. See docs/columns.md.
test_fraction: 0.1  # Of the training images, when no row is marked as test.
spec:
  rules:
    root: {type: path, required: "a CSV, TSV, JSON or Parquet file with image, question and answer"}
