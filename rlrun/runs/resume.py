"""Continuing a run, in its folder and its MLflow run."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from rlrun.core.errors import Refusal
from rlrun.envs.codec import Codec
from rlrun.runs import run_folder
from rlrun.runs.run_folder import Result
from rlrun.runs.session import summary, train_to_the_end
from rlrun.tracking.tracker import Tracker
from rlrun.training import global_rng
from rlrun.training.checkpoints import Checkpoint, Checkpoints
from rlrun.training.interrupts import Interrupts
from rlrun.wiring.build import build
from rlrun.wiring.machine import torch_settings


def resume(run: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Result:
    """A run that saved no checkpoint starts again from step 0."""
    folder = run_folder.find(run)
    with ExitStack() as cleanup:
        cleanup.enter_context(run_folder.locked(folder))
        stored = run_folder.read_config(folder)
        config = stored.resumed(overrides)
        checkpoint = Checkpoints(folder).latest("step", ["policy", "training"])
        steps = checkpoint.manifest["steps"] if checkpoint else 0
        total = config.values["total_steps"]
        is_extended = total > stored.values["total_steps"]
        if total < min(steps, stored.values["total_steps"]):
            raise Refusal(f"total_steps={total} is behind this run, which has made {steps} steps.")

        ended = run_folder.read_result(folder)
        if ended is not None and ended.status == "FINISHED" and ended.steps == steps:
            if config.values == stored.values:
                Tracker.reopen(folder).finish(ended.status)  # delivers what MLflow still lacks
                print(f"{summary(ended)}\nTo train it further, resume with a larger total_steps.")
                return ended
            if not is_extended:
                raise Refusal(
                    f"This run has finished, at {steps} steps, so the overrides would change "
                    "nothing. Add a larger total_steps."
                )

        cleanup.enter_context(torch_settings())
        cleanup.enter_context(global_rng.restored())
        built = build(config, cleanup)
        if checkpoint is not None:
            _require_same_spaces(checkpoint, built.loop.run.codec)
        interrupts = cleanup.enter_context(Interrupts())
        tracker = Tracker.reopen(folder, params=config.values)
        return train_to_the_end(config, built, folder, tracker, interrupts, checkpoint=checkpoint)


def _require_same_spaces(checkpoint: Checkpoint, codec: Codec) -> None:
    if Codec.from_json(checkpoint.load("policy")["codec"]).to_json() != codec.to_json():
        raise Refusal(
            "The env's agents, observations or actions have changed since this run was saved. "
            "Put the env back as it was, or start a new run."
        )
