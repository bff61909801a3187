"""`rlrun export`: a saved policy as an ONNX file, and as an MLflow model."""

from collections.abc import Mapping
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlrun.core.errors import Refusal
from rlrun.policies.features import BUILT_IN
from rlrun.policies.onnx.graph import PolicyGraph
from rlrun.runs.load import Saved, load_saved
from rlrun.tracking.link import read_link
from rlrun.wiring.envs import success_condition

if TYPE_CHECKING:
    from onnx import ModelProto, ValueInfoProto

POLICY = "policy.onnx"


def export(run: str, *, checkpoint: str = "final") -> Path:
    """Returns the path of the ONNX file."""
    for package in ("onnx", "onnxruntime", "onnxscript"):
        if find_spec(package) is None:
            raise Refusal(
                f"rlrun export needs {package}, from the export extra. "
                """Run `pip install ".[export]"` in rlrun's clone."""
            )
    saved = load_saved(run, checkpoint)
    model = as_onnx(saved)
    from rlrun.tracking.served_model import MODEL, save_served_model
    from rlrun.tracking.tracker import Tracker

    folder, link = saved.folder, read_link(saved.folder)
    path, draft = folder / POLICY, folder / f".{POLICY}.draft"
    try:
        draft.write_bytes(model.SerializeToString())
        draft.replace(path)
        served = save_served_model(model, folder, link.run_id if link else "")
    except OSError as error:
        raise Refusal(f"Cannot write in {folder}: {error.strerror}.") from None
    print(f"Exported the {checkpoint} policy, at {saved.policy.steps:,} steps, to {path}")
    for side, ports in (("in: ", model.graph.input), ("out:", model.graph.output)):
        print("\n".join(f"  {side} {_describe(port)}" for port in ports), flush=True)

    with closing(Tracker.attach(folder)) as tracker:
        tracker.log_artifact(path)
        tracker.log_artifact(served)
    print(f"MLflow model: runs:/{tracker.run_id}/{MODEL}" if link else f"MLflow model: {served}")
    return path


def as_onnx(saved: Saved) -> "ModelProto":
    from rlrun.policies.onnx.convert import to_onnx

    values, spec = saved.config.values, saved.codec.spec
    # Which attempts failed is known only outside the graph, so the caller masks them.
    retries = success_condition(values) is not None and spec.action.kind == "discrete"
    graph = PolicyGraph(saved.policy, saved.codec, masked=spec.masked or retries)
    return to_onnx(graph, _users_code(values))


def _users_code(values: Mapping[str, Any]) -> str | None:
    features = values["algo"].get("features")
    if features is not None:  # the softmax acts without the model's trunk
        return None if features in BUILT_IN else f"algo.features={features}"
    return "model.trunk" if values["model"]["trunk"] else None


def _describe(port: "ValueInfoProto") -> str:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = port.type.tensor_type
    shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
    return f"{port.name}  {tensor_dtype_to_np_dtype(tensor.elem_type)} [{shape}]"
