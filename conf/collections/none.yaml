# Only the loss terms, which cost nothing.
names: [losses]
histograms: []
