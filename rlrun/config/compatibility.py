"""Choices that cannot work together. What depends on the env's spaces is checked once it exists."""

from collections.abc import Iterator

from rlrun.config.tree import Tree
from rlrun.core.errors import Refusal


def check_compatibility(values: Tree, choices: dict[str, str]) -> None:
    for clash in _clashes(values, choices):
        raise Refusal(clash)


def _clashes(values: Tree, choices: dict[str, str]) -> Iterator[str]:
    algo, model, replay, workers = (
        f"{group}={choices[group]}" for group in ("algo", "model", "replay", "workers")
    )
    needs = values["algo"]["needs"]
    has_buffer = "capacity" in values["replay"]
    target = values["replay"]["_target_"]
    is_own_replay = not target.startswith("rlrun.")
    if needs["data"] == "fresh" and has_buffer:
        yield (
            f"{algo} learns from fresh rollouts, and {replay} gives it old ones. "
            "Use replay=none, or a replay algorithm such as algo=dqn."
        )
    if needs["data"] == "replayed" and not has_buffer:
        yield f"{algo} learns from a buffer, and {replay} has none. Use replay=uniform."

    shared = values["model"]["vf_share_layers"]
    if values["critic"]["central"] and "critic" not in needs["networks"]:
        yield (
            f"{algo} acts with its only network, so critic={choices['critic']} has no critic to "
            "give the global state to. Use critic=local, or an algorithm such as algo=ppo."
        )
    if values["critic"]["central"] and shared:
        yield (
            f"critic={choices['critic']} sees what the actor must not, so it cannot have "
            "model.vf_share_layers=true. Set that to false, or use critic=local."
        )
    if shared and not {"actor", "critic"} <= set(needs["networks"]):
        yield (
            f"model.vf_share_layers=true joins an actor and a critic network, and {algo} does not "
            "have both. Set it to false."
        )

    if target.endswith(".UntilSuccess") and not is_own_replay:
        skips = f"{replay} skips steps, so what it stores is no sequence"
        if values["model"]["cell"] is not None:
            yield f"{skips} for {model} to learn from. Use model=mlp, or replay=uniform."
        if values["replay"]["n_step"] > 1:
            yield f"{skips} for replay.n_step={values['replay']['n_step']} to sum. Set it to 1."
    if is_own_replay and values["workers"]["backend"] != "inline":
        yield (
            f"replay._target_={target} steps the envs itself, and {workers} keeps them in other "
            "processes. Use workers=inline."
        )
    if (count := values["workers"].get("count") or 1) > values["num_envs"]:
        yield (
            f"workers.count={count} is more than num_envs={values['num_envs']}, the total over all "
            "workers. Raise num_envs, or lower workers.count."
        )

    if (extra := values["callbacks"].get("extra_observations")) is not None:
        name = "callbacks.extra_observations"
        if extra.get("observations") is None:
            yield f"{name}.observations is not set. Give it a list, or a .npy path."
        if all(extra.get(key) is None for key in ("actions", "values", "loss")):
            yield f"{name} has nothing to learn from. Set its actions, values or loss."
