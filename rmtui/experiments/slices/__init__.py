"""The slices of a data set on which a model is worst."""

# The command line reads this for its help, so it stands where nothing else is loaded.
ENCODED = 1000
