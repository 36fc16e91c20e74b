"""A plan's dose in every scenario: whether it can be calculated, its histograms, and whether it meets its goals."""
