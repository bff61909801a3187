"""Trains the composition on each probe, and compares what it learns with the known answer."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlrun.checks import probe_envs
from rlrun.checks.findings import Finding, described, judged, skipped
from rlrun.checks.probe_envs import STAGE_KEY, STATE_KEY, A, B, Script, Stage, World
from rlrun.checks.rehearsal import rehearsal, with_values
from rlrun.checks.spaces import Sample
from rlrun.config.run_config import RunConfig
from rlrun.core.batch import Batch
from rlrun.core.records import Update
from rlrun.wiring.build import Built

GAMMA = 0.5  # values settle in a few steps, and a wrong power of it is far from the right one
_TOLERANCE = 0.12
_TRIES = (70, 400)  # rounds; the longer one spares a part that merely learns slowly
_ENVS, _LR = 4, 1e-2
_LARGE_MODEL = 200_000  # parameters, above which the rate is a fifth
_JUDGED_SHARE = 0.15  # the last of a try
_TOO_SLOW = "Or it learns too slowly, or cannot tell the probe's two observations apart."


@dataclass
class Learned:
    values: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))  # by stage
    greedy_return: float = 0.0
    illegal_actions: int = 0

    def value(self, stage: int) -> float:
        return float(np.mean(self.values[stage] or np.nan))


@dataclass(frozen=True)
class Probe:
    names: tuple[str, ...]
    script: Script
    judge: Callable[[Learned], list[Finding]]
    obstacle: str | None = None


def probes_for(built: Built) -> list[Probe]:
    model, policy = built.loop.run.model, built.loop.run.policy
    spec, agents = model.spec, len(model.spec.agents)
    acting = model.roles[model.trunk_of[policy.role]][0] if policy.role else None
    is_mixed = model.options.central and "q" in built.loop.run.config["algo"]["needs"]["networks"]
    stayers = (agents - 1) / agents if is_mixed else 1  # a mixer values the team's mean reward
    return [
        Probe(("termination", "discounting"), Script([[Stage(A), Stage(B, 1)]]), _chain),
        Probe(("time limit",), Script([[Stage(B), Stage(A, 1)]], loops=True), _time_limit),
        Probe(("credit",), Script([[Stage(A, asks=0)], [Stage(B, asks=1)]]), _credit),
        Probe(
            ("masks",),
            Script([[Stage(A), Stage(B, -1)]], masked=True),
            _masks,
            None if min(spec.action.choices[:1], default=0) > 1 else "no action is discrete.",
        ),
        Probe(
            ("memory",),
            Script([[Stage(cue), Stage(A, asks=cue)] for cue in (A, B)]),
            _memory,
            None if acting is not None and acting.carry_size else "the policy has no memory.",
        ),
        Probe(
            ("agents that leave",),
            Script([[Stage(A, 1), Stage(B, 1)]], first_leaves=True),
            lambda learned: _leaving(learned, 1 + GAMMA * stayers),
            None if agents > 1 else "the env has one agent.",
        ),
    ]


def _near(name: str, what: str, found: float, known: float, cause: str) -> Finding:
    holds = abs(found - known) < _TOLERANCE
    return judged(name, holds, f"{what} to be {known:.2f}", f"{found:.2f}", f"{cause} {_TOO_SLOW}")


def _chain(learned: Learned) -> list[Finding]:
    before, last = learned.value(0), learned.value(1)
    ending = "the target bootstraps past `terminated`, or rewards are rescaled."
    discount = "gamma is not applied once a step (in replay it is `batch.discount`)."
    return [
        _near("termination", "the value of a last step that pays 1", last, 1, ending),
        _near("discounting", f"with gamma {GAMMA}, the value before", before, GAMMA, discount),
    ]


def _time_limit(learned: Learned) -> list[Finding]:
    what = "the value of 1 a step for ever, cut at random,"
    cause = "`truncated` is taken for `terminated`, or the target does not read `next_obs`."
    return [_near("time limit", what, learned.value(1), 1 / (1 - GAMMA), cause)]


def _wins(name: str, task: str, learned: Learned, cause: str) -> list[Finding]:
    came = f"{learned.greedy_return:.2f}"
    expected = f"a greedy return near 1 where {task} (chance is 0.5)"
    return [judged(name, learned.greedy_return > 0.8, expected, came, f"{cause} {_TOO_SLOW}")]


def _credit(learned: Learned) -> list[Finding]:
    cause = "the policy's term has the wrong sign, or scores another action than the one taken."
    return _wins("credit", "the observation says which action pays", learned, cause)


def _memory(learned: Learned) -> list[Finding]:
    cause = "the cell drops or detaches its carry."
    return _wins("memory", "the step before says which action pays", learned, cause)


def _masks(learned: Learned) -> list[Finding]:
    if count := learned.illegal_actions:
        cause = "the policy or its distribution does not read `obs.mask`."
        return [judged("masks", False, "no illegal action", f"{count}", cause)]
    what = "no illegal action, and the value before legal ones that cost 1"
    cause = "the target does not read `next_obs.mask`."
    return [_near("masks", what, learned.value(0), -GAMMA, cause)]


def _leaving(learned: Learned, known: float) -> list[Finding]:
    what = "the value on the step where a team-mate leaves"
    cause = "a mean leaves out `batch.valid`, or one agent's ending is taken for all."
    return [_near("agents that leave", what, learned.value(0), known, cause)]


def run_probe(config: RunConfig, sample: Sample, probe: Probe, parameters: int) -> list[Finding]:
    """`config` is from `for_probes`."""
    if probe.obstacle:
        return [skipped(name, probe.obstacle) for name in probe.names]
    lr = _LR / 5 if parameters > _LARGE_MODEL else _LR
    for rounds in _TRIES:
        world = World(sample, {config.values["replay"].get("info_key", STAGE_KEY): True})
        tuned = _on_probe(config, world, probe.script, rounds, lr)
        has_started = False
        try:
            with rehearsal(tuned) as built:
                built.loop.round()
                has_started = True
                findings = probe.judge(_train(built, world, probe.script))
        except Exception as error:
            if has_started:
                raise
            reason = f"the composition cannot take this probe: {described(error)}"
            return [skipped(name, reason) for name in probe.names]
        if all(finding.verdict == "ok" for finding in findings):
            break
    return findings


def _train(built: Built, world: World, script: Script) -> Learned:
    loop, learned = built.loop, Learned()
    total = loop.run.config["total_steps"]

    def listen(run: Any, batch: Batch, update: Update) -> None:
        if run.steps > (1 - _JUDGED_SHARE) * total:
            # The last agent's rows: it is the one that stays.
            stages = batch.extras[STAGE_KEY].reshape(batch.valid.shape)[..., -1]
            for stage in (0, 1):
                rows = batch.valid[..., -1] & (stages == stage)
                learned.values[stage] += update.value[..., -1][rows].tolist()

    loop.hooks.of["on_learn_on_batch"].append(listen)
    while loop.run.steps < total:
        loop.round()
    if script.masked or script.asks:
        evaluation = built.evaluator(40)
        assert evaluation is not None
        learned.greedy_return = evaluation.mean
    learned.illegal_actions = len(world.illegal)
    return learned


def _on_probe(config: RunConfig, world: World, script: Script, rounds: int, lr: float) -> RunConfig:
    algo = config.values["algo"]
    kind = probe_envs.TeamProbe if world.codec.multi_agent else probe_envs.SingleProbe
    is_fresh, asks = algo["needs"]["data"] == "fresh", script.asks
    rows = 4 if is_fresh else 2
    if isinstance(algo["optimizer"], dict):  # such as SGD, whose rates are on another scale
        lr = max(10 * lr if rounds > _TRIES[0] else lr, algo["lr"])
    changes = {
        "env.id": f"{kind.__module__}:{kind.__name__}",
        "env.kwargs": {"world": world, "script": script},
        "env.info_keys": [*config.values["env"]["info_keys"], STAGE_KEY],
        "env.state.source": "joined" if world.states is None else "info",
        "env.state.key": STATE_KEY,
        "num_envs": _ENVS,
        "total_steps": rounds * rows * _ENVS,
        "algo.rollout_steps": rows,
        "algo.lr": lr,
        "algo.alpha": 0.05 * asks,  # a soft value holds the entropy too
    }
    if asks and rounds > _TRIES[0]:  # the first try may have settled on one action too soon
        changes |= {"algo.entropy_coef": 0.2, "algo.entropy_coef_end": None}
    return with_values(config, changes)


def for_probes(config: RunConfig) -> RunConfig:
    """The same parts, with settings under which any right algorithm settles quickly."""
    algo = {"gamma": GAMMA, "lr_end": 0.0, "lr_fraction": 1.0, "lr_schedule": "linear"}
    algo |= {"critic_lr": None, "reward_clip": None, "weight_decay": 0.0, "target_kl": None}
    algo |= {"epochs": 2, "batch_size": 64, "updates": 2, "warmup_steps": 32, "value_clip": None}
    algo |= {"target_every": 16, "tau": 0.2, "learn_alpha": False, "policy_delay": 1}
    algo |= {"epsilon": 1.0, "epsilon_end": 0.3, "noise": 0.5, "policy_every": 1, "policy_lr": 0.1}
    env: dict[str, Any] = {
        "preprocessing": None,
        "wrappers": [],
        "log_info": [],
        "processes": 0,
        "seed_every": 0,
    }
    evaluation = {"env": {}, "greedy": True, "epsilon": 0.0, "borrow": False, "num_envs": None}
    replay = {"capacity": 5000, "sequence": 4, "burn_in": 2, "condition": None}
    sections: dict[str, Any] = {"algo": algo, "env": env, "eval": evaluation, "replay": replay}
    changes = {f"{name}.{key}": x for name, keys in sections.items() for key, x in keys.items()}
    return with_values(config, changes | {"data": None, "compile": False})


def skip_all(probes: list[Probe], reason: str) -> Iterator[Finding]:
    return (skipped(name, reason) for probe in probes for name in probe.names)
