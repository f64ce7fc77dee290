"""A small document model, and its writers for the terminal, for documents and for figures."""

FIGURES = ("svg", "pdf", "png")
FORMATS = ("json", "markdown", "html", "latex", "csv", *FIGURES)
NO_PLOT = "This result has no plot to draw. Write it as .html, .md or .tex instead."
