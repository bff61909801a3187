"""conf/, the schema and the manual's reference all know the same keys."""

import re

from rlrun.config.catalog import CONF, GROUPS, Catalog
from rlrun.config.resuming import ALGO_KEYS
from rlrun.config.schema import OPEN_KEYS, SCHEMA
from rlrun.config.tree import dotted, leaves

MANUAL = (CONF.parent / "docs" / "configuration.md").read_text(encoding="utf-8")


def keys_in_conf():
    return {
        dotted(key[:2] if dotted(key[:2]) in OPEN_KEYS else key)
        for group in GROUPS
        for _, values in Catalog().values_of_options(group)
        for key, _ in leaves(values)
        if key[0] != "hydra" and not (key[0] == "callbacks" and key[-1] == "_target_")
    }


def test_the_schema_has_exactly_the_keys_of_conf():
    assert keys_in_conf() == SCHEMA.keys()


def test_the_reference_has_exactly_the_keys_of_conf():
    reference = MANUAL.partition("\n## Keys\n")[2]
    assert set(re.findall(r"^\| `([\w.]+)` \|", reference, re.MULTILINE)) == keys_in_conf()


def test_the_reference_marks_the_algorithm_keys_that_a_resume_may_change():
    assert set(re.findall(r"^\| `algo\.(\w+)` \| ✓", MANUAL, re.MULTILINE)) == set(ALGO_KEYS)
