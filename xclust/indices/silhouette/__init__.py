"""The silhouette. Start at `formula`; `_routes` chooses the route, and `_bounds` rules clusters out."""
