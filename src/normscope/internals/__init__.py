"""Every use of a library's private interface, in one module per library.

tests/test_internals.py names what breaks when a library changes.
"""
