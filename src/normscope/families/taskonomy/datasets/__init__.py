"""Where the views of each data set lie on disk."""
