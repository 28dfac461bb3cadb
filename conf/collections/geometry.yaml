# Adds what tells whether a model will scale, has collapsed, or has a large enough batch.
# See docs/geometry.md.
names: [norms, gradients, weights, updates, losses, rms, changes, spectra, gradient_noise]
histograms: [norms]
