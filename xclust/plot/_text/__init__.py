"""The names of the clusters, and how they are fitted into a figure."""
