"""The folders and pages of `cohort`, `train`, `predict` and `reproduce`."""
