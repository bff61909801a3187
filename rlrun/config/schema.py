"""Keys that their parts do not declare yet."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and re.fullmatch(r"[\d_.]+[eE][-+]?\d+", value):
        return float(value)
    return value


def _listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


def _matching(pattern: str, description: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"should be {description}")
        return value

    return AfterValidator(check)


def _targeted(value: Any) -> Any:
    if not isinstance(value, dict) or not isinstance(value.get("_target_"), str):
        raise ValueError("should name a class, as {_target_: module.Class}")
    return value


def _wrapper(value: Any) -> Any:
    return value if isinstance(value, str) else _targeted(value)


def _array(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a list, or the path of a .npy file")
    return value


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_number)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Rate = Annotated[float, Field(gt=0, le=1), BeforeValidator(_number)]
Text = Annotated[str, _matching(r"(?s).*\S.*", "some text")]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Code = Annotated[str, _matching(r"[\w.]+[.:][\w.]+", "a name such as module:name")]
Object = Annotated[Any, AfterValidator(_targeted)]
Array = Annotated[Any, AfterValidator(_array)]
Mapping = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Actions = Literal["discrete", "multi_discrete", "continuous", "mixed"]
FEATURES = r"linear|polynomial|fourier|[\w.]+[.:][\w.]+"

SCHEMA: dict[str, Any] = {
    "seed": Whole | None,
    "total_steps": Count,
    "num_envs": Count,
    "experiment": Annotated[Text, _matching(r"(?s).{1,256}", "at most 256 characters")],
    "device": Annotated[str, _matching(r"cpu|cuda(:\d+)?", "cpu, cuda or cuda:N")],
    "threads": Count | None,
    "compile": Literal["auto"] | bool,
    "data": Text | None,
    "init_from": Text | None,
    "eval.every": Whole | None,
    "eval.episodes": Count,
    "eval.max_steps": Count,
    "checkpoint.every": Whole | None,
    "checkpoint.keep": Count,
    "log.every": Count | None,
    "env.id": Text,
    "env.kwargs": Mapping,
    "env.wrappers": Annotated[
        list[Annotated[Any, AfterValidator(_wrapper)]], BeforeValidator(_listed)
    ],
    "env.log_info": Texts,
    "env.info_keys": Texts,
    "env.requires": Mapping,
    "env.state.source": Literal["auto", "env", "info", "obs", "joined"],
    "env.state.key": Text,
    "model.hidden": Annotated[list[Count], BeforeValidator(_listed)],
    "model.activation": Literal["tanh", "relu", "elu", "gelu", "silu"],
    "model.normalize": bool,
    "model.vf_share_layers": bool,
    "model.share_agents": bool,
    "model.trunk": Object | None,
    "model.images": Literal["flatten", "convolve", "require"],
    "model.cell": Literal["lstm", "gru", "transformer"] | Object | None,
    "model.memory": Count,
    "critic.central": bool,
    "algo._target_": Code,
    "algo.needs.actions": list[Actions],
    "algo.needs.bounded": bool,
    "algo.needs.data": Literal["fresh", "replayed", "recorded"],
    "algo.needs.networks": list[Literal["actor", "critic", "q"]],
    "algo.needs.workers": Literal["synchronous", "rollouts", "gradients"],
    "algo.gamma": Fraction,
    "algo.lr": Weight,
    "algo.lr_end": Weight | None,
    "algo.critic_lr": Weight | None,
    "algo.optimizer": Literal["adam", "adamw", "rmsprop"] | Object,
    "algo.optimizer_eps": Positive,
    "algo.max_grad_norm": Positive | None,
    "algo.grad_clip": Literal["network", "global"],
    "algo.rollout_steps": Count,
    "algo.vf_coef": Weight,
    "algo.entropy_coef": Weight,
    "algo.entropy_coef_end": Weight | None,
    "algo.normalize_advantages": bool,
    "algo.normalize_rewards": bool,
    "algo.normalize_values": bool,
    "algo.gae_lambda": Fraction,
    "algo.epochs": Count,
    "algo.batch_size": Count,
    "algo.clip": Positive,
    "algo.clip_end": Weight | None,
    "algo.value_clip": Positive | None,
    "algo.kl_coef": Weight,
    "algo.target_kl": Positive | None,
    "algo.rho_bar": Positive,
    "algo.c_bar": Weight,
    "algo.features": Annotated[
        str, _matching(FEATURES, "linear, polynomial, fourier or module:function")
    ],
    "algo.degree": Count,
    "algo.policy_every": Count,
    "algo.policy_lr": Weight,
    "algo.policy": Object | None,
    "algo.updates": Count,
    "algo.warmup_steps": Whole,
    "algo.target_every": Count,
    "algo.double": bool,
    "algo.dueling": bool,
    "algo.epsilon": Fraction,
    "algo.epsilon_end": Fraction,
    "algo.epsilon_fraction": Fraction,
    "algo.tau": Rate,
    "algo.alpha": Weight,
    "algo.learn_alpha": bool,
    "algo.target_entropy": Real | None,
    "algo.critics": Count,
    "algo.policy_delay": Count,
    "algo.noise": Weight,
    "algo.target_noise": Weight,
    "algo.target_noise_clip": Weight,
    "algo.logit_penalty": Weight,
    "replay._target_": Code,
    "replay.capacity": Count,
    "replay.n_step": Count,
    "replay.sequence": Count,
    "replay.burn_in": Whole,
    "replay.priority": None,
    "replay.priority.alpha": Weight,
    "replay.priority.beta": Fraction,
    "replay.info_key": Text,
    "replay.condition": Code | None,
    "replay.max_attempts": Count,
    "replay.keep": Literal["last", "fold"],
    "workers.backend": Literal["inline", "process", "ray"],
    "workers.count": Count | None,
    "workers.timeout": Positive,
    "workers.max_restarts": Whole,
    "workers.address": Text | None,
    "callbacks.log_values.samples": Count,
    "callbacks.log_values.rows": Count,
    "callbacks.grad_flow.every": Count,
    "callbacks.stop_at_return.threshold": Real | None,
    "callbacks.extra_observations.observations": Array,
    "callbacks.extra_observations.states": Array,
    "callbacks.extra_observations.actions": Array,
    "callbacks.extra_observations.values": Array,
    "callbacks.extra_observations.loss": Code | None,
    "callbacks.extra_observations.weight": Real,
    "callbacks.curiosity.scale": Weight,
    "callbacks.curiosity.features": Count,
    "callbacks.curiosity.hidden": Count,
    "callbacks.curiosity.forward_share": Fraction,
    "callbacks.curiosity.lr": Weight,
}
