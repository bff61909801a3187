"""The batch, the interfaces between layers, return estimators and distributions."""
