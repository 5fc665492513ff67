"""Generators of machine code, each for one kind of work and for every processor."""
