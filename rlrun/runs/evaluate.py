"""`rlrun eval`: a saved policy's greedy returns. It adds no point to the run's curves."""

import math
from contextlib import closing
from pathlib import Path

from scipy.special import stdtrit
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from rlrun.core.errors import Refusal
from rlrun.core.records import Evaluation
from rlrun.models.model import Model
from rlrun.runs.load import Saved, load_saved
from rlrun.runs.video import MAX_FRAMES, record, require_video_extra
from rlrun.training import global_rng
from rlrun.wiring.envs import build_evaluator, evaluation_pool
from rlrun.wiring.machine import torch_settings


def evaluate(
    run: str,
    *,
    episodes: int | None = None,
    video: bool = False,
    checkpoint: str = "final",
    seed: int | None = None,
) -> Evaluation:
    """With the run's own `episodes` and `seed`, these are the episodes that training evaluated."""
    if video:
        require_video_extra()
    saved = load_saved(run, checkpoint)
    _lay_out_as_in_training(saved.policy.model)
    values = saved.config.values
    seed = values["seed"] if seed is None else seed
    with torch_settings(), global_rng.restored():
        evaluator = build_evaluator(values, saved.policy, _checked_time_limit(saved, seed), seed)
        path = saved.folder / "videos" / f"{checkpoint}_seed{seed}.mp4"
        # First, so that an env that cannot render is refused before a long evaluation.
        frames = record(values, evaluator, path) if video else 0
        evaluation = evaluator(values["eval"]["episodes"] if episodes is None else episodes)
    assert evaluation is not None

    env, steps = saved.config.choices["env"], saved.policy.steps
    print(f"The {checkpoint} policy, at {steps:,} steps, on {env} with seed {seed}")
    print(summary(evaluation), flush=True)
    if video:
        cut = f" (the first {MAX_FRAMES:,} steps)" if frames == MAX_FRAMES else ""
        print(f"  video:         {path}{cut}", flush=True)
        _log_video(saved.folder, path)
    return evaluation


def summary(evaluation: Evaluation) -> str:
    count, mean = len(evaluation.returns), evaluation.mean
    lowest, highest = min(evaluation.returns), max(evaluation.returns)
    if count == 1:
        interval = "none from one episode"
    elif lowest == highest:
        interval = f"{_number(mean)} to {_number(mean)} (every episode had the same return)"
    else:
        # Student's t. `std` divides by n, so the mean's standard error is std / sqrt(n - 1).
        margin = stdtrit(count - 1, 0.975) * evaluation.std / math.sqrt(count - 1)
        interval = f"{_number(mean - margin)} to {_number(mean + margin)}"
    return (
        f"  episodes:      {count:,}, of mean length {sum(evaluation.lengths) / count:,.1f}\n"
        f"  mean return:   {_number(mean)}\n"
        f"  spread:        std {_number(evaluation.std if lowest < highest else 0)}, "
        f"min {_number(lowest)}, max {_number(highest)}\n"
        f"  95% interval:  {interval}"
    )


def _number(value: float) -> str:
    return f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value:,.2f}"


def _lay_out_as_in_training(model: Model) -> None:
    """Rounding depends on where weights lie in memory, and an episode can amplify the last bit."""
    for networks in model.roles.values():
        for network in networks:
            if weights := [weight for weight in network.parameters() if weight.requires_grad]:
                vector_to_parameters(parameters_to_vector(weights).detach(), weights)


def _checked_time_limit(saved: Saved, seed: int) -> int | None:
    """The env's own limit, once it is sure that the policy still fits the env."""
    with closing(evaluation_pool(saved.config.values, range(1), seed)) as pool:
        now, then = pool.spec, saved.codec.spec
        if (now.obs, now.action, now.agents) != (then.obs, then.action, then.agents):
            raise Refusal(
                f"The observations, actions or agents of env={saved.config.choices['env']} have "
                "changed since this run was trained. Restore the env's code, or train again."
            )
        return pool.time_limit


def _log_video(folder: Path, path: Path) -> None:
    from rlrun.tracking.tracker import Tracker  # without a video, a folder needs no MLflow

    with closing(Tracker.attach(folder)) as tracker:
        tracker.log_artifact(path, path.parent.name)
