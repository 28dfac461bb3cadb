"""Cameras, warping and trajectories.

A camera has x right, y down and z forward. Pixel centres lie at integers, from (0, 0) at the top
left. A motion is a 4x4 matrix that carries points from the target's frame into the source's.
"""
