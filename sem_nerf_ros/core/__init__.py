"""Settings, errors, result types, classes and geometry. Nothing here imports Numba."""
