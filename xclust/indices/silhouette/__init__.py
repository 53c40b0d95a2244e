"""The silhouette. Start at `formula`; `_mean_distances` chooses the route, and `_bounds` rules clusters out."""
