"""An encoder with a head or a decoder, and the constant baseline."""
