"""The depth, pose and layered-scene networks."""
