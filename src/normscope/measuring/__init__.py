"""Named collections: marking tensors, and reducing them to numbers."""
