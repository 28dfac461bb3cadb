"""Programs on generated data, written apart from the first and with other models."""
