"""Arrays: .npz files, built-in data sets and Python objects."""
