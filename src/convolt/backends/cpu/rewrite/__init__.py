"""Passes that restate a program in the same primitives."""
