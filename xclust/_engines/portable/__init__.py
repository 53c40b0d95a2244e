"""The engine in the Array API standard alone. It defines the answers, and the others fall back to it."""

from xclust._engines.interface import Engine
from xclust._engines.portable import nearest, neighbors, pairs, screen, sums, tables, tally


class PortableEngine(Engine):
    name = "portable"

    squared_residuals = staticmethod(sums.squared_residuals)
    square_lower_bounds = staticmethod(screen.square_lower_bounds)
    distances = staticmethod(tables.distances)
    nearest_among = staticmethod(nearest.nearest_among)
    nearest_few = staticmethod(tables.nearest_few)
    nearest = staticmethod(nearest.nearest)
    nearest_rows = staticmethod(neighbors.nearest_rows)
    sum_by_label = staticmethod(sums.sum_by_label)
    divide_sums = staticmethod(sums.divide_sums)
    gather_offsets = staticmethod(pairs.gather_offsets)
    reduce_distances = staticmethod(pairs.reduce_distances)
    tally_distances = staticmethod(tally.tally_distances)
