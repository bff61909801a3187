import re
from pathlib import Path

from rlrun.config.compose import compose

PAGE = Path(__file__).parents[2] / "docs" / "from-sb3-and-rllib.md"


def names(node, prefix=""):
    for name, value in node.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from names(value, f"{prefix}{name}.")


def test_every_key_that_the_page_names_exists():
    choices = ["ppo model=lstm workers=process", "impala", "dqn replay=prioritized"]
    choices += ["sac replay=hindsight", "td3"]
    known = {key for words in choices for key in names(compose(f"algo={words}".split()).values)}
    sections = "algo|model|replay|env|eval|workers|checkpoint"
    named = set(re.findall(rf"`((?:{sections})\.[\w.]+)", PAGE.read_text()))
    own_parts = {"model.actor.hidden", "model.critic.hidden", "model.encoder._target_"}
    assert named - known == own_parts
