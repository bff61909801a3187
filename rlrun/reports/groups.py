"""Sorting runs into groups that are the same experiment, and naming each by what sets it apart."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from rlrun.config.identity import (
    CHOICES,
    CHOSEN_TAG,
    CODE,
    INIT_FROM,
    RESUMED,
    Identity,
    is_among,
    logged_identity,
)
from rlrun.config.tree import nearest
from rlrun.core.errors import Refusal
from rlrun.reports.names import setting_name
from rlrun.system.text import printable
from rlrun.tracking.listing import RunRecord
from rlrun.tracking.names import SEARCH_TAG

T = TypeVar("T")

UNSEEN = (CODE, RESUMED, INIT_FROM)  # what can set runs apart although the same was typed for them
_CHOICES = (*CHOICES, SEARCH_TAG)  # each explains many keys, so labels try them first
_PRESETS = ("recipe", "tuned")
_ENV_KEYS = ("env.id", "env.kwargs", "env.wrappers")
_PER_ENV = ("env", "eval", "log", "checkpoint", "total_steps", "data")  # one setting may vary these
_MOST_KEYS = 3  # in a label, unless it takes more to tell the groups apart


@dataclass
class Group:
    runs: list[RunRecord]
    identity: Identity  # without the keys that were ignored
    env: str = ""
    words: list[str] = field(default_factory=list)
    name: str = ""

    @property
    def label(self) -> str:
        return " ".join(self.words)

    def value(self, key: str) -> str:
        if key in _PRESETS:
            return "|".join(sorted({run.tags.get(key) or "none" for run in self.runs}))
        value = self.identity.get(key, "none" if key in _CHOICES else "unset")
        if key == INIT_FROM and value != (path := self.runs[0].params.get(key, value)):
            return f"{path}@{value[:6]}"  # a path may have held other weights at another time
        return value


def identity_of(run: RunRecord) -> Identity:
    found = logged_identity(run.params, run.tags)
    return found | ({SEARCH_TAG: run.tags[SEARCH_TAG]} if SEARCH_TAG in run.tags else {})


def group_runs(runs: Iterable[RunRecord], ignore: Sequence[str] = ()) -> list[Group]:
    """Groups in order of env, then of label. Envs, and labels within one, have distinct names."""
    groups = _groups(runs, tuple(ignore))
    envs = partition(groups, lambda group: frozenset(_env_keys(group).items()))
    for members, name in zip(envs, _env_names([members[0] for members in envs]), strict=True):
        always = ["algo", "model"] if _differ(members, "model") else ["algo"]
        for group in members:
            group.env = name
            group.words = [_word(key, group.value(key)) for key in always if key not in ignore]
            group.words = group.words or ["all"]
        for alike in partition(members, lambda group: group.label):
            _tell_apart(alike, {key for group in alike for key in group.identity})
        labels = _numbered([group.label for group in members])
        for group, label in zip(members, labels, strict=True):
            group.words += label.removeprefix(group.label).split()
    for namesakes in partition(groups, lambda group: group.label):
        _tell_apart(namesakes, _keys_of_setting(namesakes), across_envs=True)
    names = {group.label: setting_name(group.words) for group in groups}
    counts = Counter(names.values())
    for group in groups:  # rounding may have made two names alike
        group.name = names[group.label] if counts[names[group.label]] == 1 else group.label
    return sorted(groups, key=lambda group: (group.env, group.label))


def _groups(runs: Iterable[RunRecord], ignore: tuple[str, ...]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    known = {*UNSEEN, *_CHOICES}
    for run in runs:
        identity = identity_of(run)
        known.update(identity, run.params)
        kept = {key: value for key, value in identity.items() if not is_among(key, ignore)}
        groups.setdefault(frozenset(kept.items()), Group([], kept)).runs.append(run)
    for name in ignore:
        if not any(is_among(key, (name,)) for key in known):
            guess = nearest(name, known, cutoff=0)
            raise Refusal(f"ignore names {name!r}, which no run has. Did you mean {guess}?")
    return list(groups.values())


def _keys_of_setting(groups: list[Group]) -> set[str]:
    """Those that must agree for groups on several envs to be one setting. Presets need not."""
    keys = {key for group in groups for key in group.identity if not is_among(key, _PER_ENV)}
    chosen, runs = {RESUMED}, [run for group in groups for run in group.runs]
    for run in runs:
        chosen.update(run.tags.get(CHOSEN_TAG, " ".join(CHOICES)).split())
    if not any(CHOSEN_TAG in run.tags or "tuned" in run.tags for run in runs):
        chosen = {key for key in keys if not is_among(key, (CODE,))}
    # A module that only some of them name is their env's.
    shared = {x for x in keys if is_among(x, (CODE,)) and all(x in y.identity for y in groups)}
    beneath = tuple(key for key in chosen if key not in CHOICES)
    return {key for key in keys if key in chosen or is_among(key, beneath)} | shared


def _env_keys(group: Group) -> dict[str, str]:
    own = {
        key: value
        for key, value in group.identity.items()
        if key.startswith(_ENV_KEYS) and value not in ("{}", "[]")
    }
    return {"env.id": "any env"} | own


def _env_names(envs: list[Group]) -> list[str]:
    """An env's id, with the kwargs and wrappers in which it differs from others of that id."""
    keys = list(map(_env_keys, envs))
    namesakes = Counter(own["env.id"] for own in keys)
    sharers = Counter((own["env.id"], item) for own in keys for item in own.items())
    names = []
    for own in keys:
        words = [
            _word(key.removeprefix("env.").removeprefix("kwargs."), value)
            for key, value in sorted(own.items())
            if sharers[own["env.id"], (key, value)] < namesakes[own["env.id"]]
        ]
        names.append(" ".join([printable(own["env.id"]), *words]))
    return _numbered(names)


def _tell_apart(
    groups: list[Group], keys: set[str], named: int = 0, *, across_envs: bool = False
) -> None:
    """Adds words to labels that are equal so far, until they differ or `keys` are used up."""
    differing = [key for key in sorted(keys) if len(groups) > 1 and _differ(groups, key)]
    if not differing:
        return
    # That `model.encoder` is null goes without saying where a key beneath it is shown as unset.
    parents = {key.rpartition(".")[0] for key in differing}
    implied = {x for x in parents if {group.value(x) for group in groups} == {"None", "unset"}}
    values = [key for key in differing if key not in _CHOICES and key not in implied]
    unseen = [key for key in values if is_among(key, UNSEEN)]
    many = named + len(values) > _MOST_KEYS
    choices = [key for key in _CHOICES if key in differing]
    choices += [key for key in _PRESETS if many and not across_envs and _differ(groups, key)]
    if choices:
        shown = choices[:1]
    elif many:  # the one that separates most
        shown = [max(unseen or values, key=lambda key: len({x.value(key) for x in groups}))]
    else:
        shown = values
    for group in groups:
        group.words += [_word(key, group.value(key)) for key in shown]
    for alike in partition(groups, lambda group: group.label):
        if len(alike) < len(groups):  # else they differ only in what was cut from long values
            _tell_apart(alike, keys, named + (not choices), across_envs=across_envs)
        if len(alike) == 1 and many and not choices and len(values) > 1:
            alike[0].words.append(f"(+{len(values) - 1} more)")


def _differ(groups: list[Group], key: str) -> bool:
    first = groups[0].value(key)
    if key == INIT_FROM:
        return len({group.identity.get(key) for group in groups}) > 1
    return any(group.value(key) != first for group in groups)


def _word(key: str, value: str) -> str:
    value = printable(value)
    return f"{key}={value if len(value) <= 60 else f'{value[:27]}...{value[-30:]}'}"


def _numbered(names: list[str]) -> list[str]:
    counts, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if counts[name] == 1 else f"{name} #{seen[name]}")
    return numbered


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())
