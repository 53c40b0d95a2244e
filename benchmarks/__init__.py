"""Time xclust beside its peers: `python -m benchmarks --help`."""
