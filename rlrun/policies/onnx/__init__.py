"""A greedy policy as one ONNX graph, from the env's own observation to its own action."""

import os

# onnxruntime reports its use over the network unless this is set first. The user's own value wins.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
