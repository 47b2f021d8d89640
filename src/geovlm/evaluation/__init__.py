"""Running benchmarks, scoring predictions and comparing runs."""
