"""From a patient to spots and their weights. Start reading at `plan.py`."""
