"""The compiler's passes, in the order they run: see `compiler.py`."""
