"""Showing things to people: safe text, tables, messages and the progress bar."""
