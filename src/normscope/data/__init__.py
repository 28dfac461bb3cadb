"""Ordering, batching, caching, images and tables."""
