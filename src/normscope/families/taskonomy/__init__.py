"""The Taskonomy family: its tasks, models, losses, data sets and TF1 names."""
