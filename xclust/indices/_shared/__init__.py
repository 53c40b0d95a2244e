"""A clustering's statistics and members, which the internal indices share."""
