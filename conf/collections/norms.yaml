names: [norms, gradients, weights, updates, losses]
histograms: [norms]
