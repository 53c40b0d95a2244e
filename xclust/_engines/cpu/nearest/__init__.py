"""The kernels that find nearest centres and rows."""
