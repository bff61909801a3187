"""From overrides and YAML files to one checked config, with no torch and no MLflow."""
