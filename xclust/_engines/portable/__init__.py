"""The engine in the Array API standard alone. It defines the answers, and the others fall back to it."""

from xclust._engines.interface import Engine
from xclust._engines.portable import batches, distances, nearest, neighbors, pairs, screen, sums, tally


class PortableEngine(Engine):
    name = "portable"

    squared_residuals = staticmethod(sums.squared_residuals)
    square_floors = staticmethod(screen.square_floors)
    distances = staticmethod(distances.distances)
    nearest_among = staticmethod(nearest.nearest_among)
    nearest_in_batch = staticmethod(batches.nearest_in_batch)
    nearest_few = staticmethod(nearest.nearest_few)
    nearest = staticmethod(nearest.nearest)
    nearest_rows = staticmethod(neighbors.nearest_rows)
    sum_capped_squares = staticmethod(sums.sum_capped_squares)
    sum_runs = staticmethod(sums.sum_runs)
    sum_by_label = staticmethod(sums.sum_by_label)
    sum_moves = staticmethod(sums.sum_moves)
    divide_sums = staticmethod(sums.divide_sums)
    gather_offsets = staticmethod(pairs.gather_offsets)
    tabulate_sums = staticmethod(pairs.tabulate_sums)
    reduce_distances = staticmethod(pairs.reduce_distances)
    tally_distances = staticmethod(tally.tally_distances)
    extreme_error = staticmethod(pairs.extreme_error)
    sum_squared_forms = staticmethod(pairs.sum_squared_forms)
