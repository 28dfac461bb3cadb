"""The half of the corpus on which thresholds are set."""
