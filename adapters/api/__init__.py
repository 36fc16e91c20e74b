"""Each command as one call on in-memory values."""

DEFAULT_PRESET = "prostate"
