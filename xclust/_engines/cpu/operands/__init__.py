"""Reading and packing rows, and the one product routine."""
