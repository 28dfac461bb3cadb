"""`normscope.train` and `normscope.repair`: from a notebook or a script, in other processes."""
