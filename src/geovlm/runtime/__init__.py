"""Finding weights, reading them and placing them on a device."""
