# Adds activations, and a histogram of every variable and gradient.
names: [norms, gradients, weights, updates, losses, activations]
histograms: [norms, activations, gradients, weights]
