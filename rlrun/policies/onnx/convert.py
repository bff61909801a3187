"""Runs torch's exporter on a policy's graph, and checks that onnxruntime takes the result."""

import io
import logging
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import onnx
import onnxruntime
import torch

from rlrun.core.errors import Refusal
from rlrun.policies.onnx.graph import PolicyGraph

OPSET = 20


def to_onnx(graph: PolicyGraph, users_code: str | None) -> onnx.ModelProto:
    """`users_code` names the config key, if any, that brings the user's code into the graph."""
    try:
        with _silence():
            model = _convert(graph)
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4  # what goes wrong is raised as well
            onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception as error:
        if users_code is None:
            raise
        reason = textwrap.shorten(f"{type(error).__name__}: {error}", 160, placeholder="...")
        raise Refusal(
            f"{users_code} cannot be written as ONNX ({reason}).\nUse only operations that work on "
            "torch tensors of any number of rows, with no NumPy function, len() or branch on a "
            "value; or act through rlrun.load(RUN)."
        ) from error
    return model


def _convert(graph: PolicyGraph) -> onnx.ModelProto:
    names, examples = zip(*graph.examples(), strict=True)
    # Traced here, because the ONNX exporter would settle for a fixed batch size without a word.
    any_rows = tuple({0: torch.export.Dim.DYNAMIC} for _ in examples)
    traced = torch.export.export(graph, (examples,), dynamic_shapes=(any_rows,), strict=False)
    program = torch.onnx.export(
        traced,
        input_names=names,
        output_names=graph.output_names(),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    return model


@contextmanager
def _silence() -> Iterator[None]:
    """The exporter warns, logs and prints, about matters that are no concern of the user's."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)
