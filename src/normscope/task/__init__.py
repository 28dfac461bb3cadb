"""What a run is asked to learn: its inputs, targets and layers, described for the diagnosis."""
