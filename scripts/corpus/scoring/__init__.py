"""The half of the corpus that is only scored. No threshold may be set on it."""
