"""Using trained and imported weights."""
