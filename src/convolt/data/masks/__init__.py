"""Masks and polygons, read into a class for each pixel."""
