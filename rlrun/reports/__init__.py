"""Tables and figures that compare runs."""
