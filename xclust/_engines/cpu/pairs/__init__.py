"""The kernels for the distances between pairs of rows."""
