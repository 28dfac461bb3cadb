"""Every use of a library's private interface, in modules named for the library.

tests/test_internals.py names what breaks when a library changes.
"""
