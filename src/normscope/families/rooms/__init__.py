"""Generated rooms with exact geometry: the offline data of the Taskonomy and depth models."""
