"""The steps that a variant of K-Means exchanges: running means, batches of problems, limits on sizes."""
