"""Which words and which regions of an image drive the scores of one item."""
