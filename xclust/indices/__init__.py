"""Indices that judge a clustering, by family. Each has a checked public function over a `Clustering` one."""
