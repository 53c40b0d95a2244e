"""Lloyd's iterations. Start at `loop`."""
