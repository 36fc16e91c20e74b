"""The tables, model files and pages of `steadybeam of`."""
