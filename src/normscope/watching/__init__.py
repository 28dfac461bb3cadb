"""`normscope.watch`: norms from a model and a training step that someone else wrote."""
