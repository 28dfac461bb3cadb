"""`normscope.train`: training from a notebook or a script, in a process of its own."""
