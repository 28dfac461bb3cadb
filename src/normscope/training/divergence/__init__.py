"""Finding the step, the phase and the layer at which a run stopped being finite."""
