"""Where `predict` and `export` meet a model family."""
