"""Dunn's index. Start at `formula`."""
