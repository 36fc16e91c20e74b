"""Files that every job shares, DICOM apart: tables, machines, calibrations, and a plan's results."""
