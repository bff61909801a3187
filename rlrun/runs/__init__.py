"""The life of one run: train, resume, load, evaluate and export."""
