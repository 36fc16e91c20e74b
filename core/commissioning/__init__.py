"""Fitting a machine to measurements, and what makes a machine or a CT calibration valid."""
