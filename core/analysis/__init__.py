"""The gamma index between two doses."""
