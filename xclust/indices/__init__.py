"""Indices that judge a clustering, one family a file. Each has a checked public function over a `Clustering` one."""
