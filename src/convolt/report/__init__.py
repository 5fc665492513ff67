"""See what a model has learned.

`plots` gives Matplotlib figures and `page` writes the HTML report. Import them by name: they load
Matplotlib, which the rest of this package does without.
"""
