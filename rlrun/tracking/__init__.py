"""Everything that knows MLflow: the store, a run's tracker, sweeps, queries and the UI."""

import os

# MLflow takes these only from the environment, some as it is imported. The user's own values win.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # a kept connection outlives a moved store
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the default blocks four minutes on a dead server
}.items():
    os.environ.setdefault(_name, _value)
