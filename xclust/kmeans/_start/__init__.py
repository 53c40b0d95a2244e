"""The centres from which a fit starts. Start at `start`."""
