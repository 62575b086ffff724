"""The jobs that users start, from paths to results. Each is a generator of progress."""
