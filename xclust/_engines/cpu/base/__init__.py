"""What every kernel is built on: the compiler, the vector type and the tasks of a pass."""
