"""Each data set's files as clips."""
