"""Programs as users of `fit` write them, mostly on real data."""
