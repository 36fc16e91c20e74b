"""Output-factor models: their fit, validation and comparison, and the second check of monitor units."""
