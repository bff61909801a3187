"""Acting: NumPy in, NumPy out."""
