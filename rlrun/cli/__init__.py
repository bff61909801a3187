"""The commands. torch and MLflow are imported only once a command has been accepted."""
