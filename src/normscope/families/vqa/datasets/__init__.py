"""One reader per VQA data set. Each takes the options of `VqaData` and returns one."""
