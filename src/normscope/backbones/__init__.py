"""Image encoders behind one interface."""
