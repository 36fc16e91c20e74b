"""Writing that leaves a whole result or none, and folders in which work can be taken up again."""
