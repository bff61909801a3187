"""A `_target_` that cannot be made is refused with its key and its cause."""

import pytest

from rlrun.core.errors import Refusal
from rlrun.wiring.instantiate import instantiate

MODULE = """
class Parent:
    def __init__(self, *, width=1):
        len(width)

class Child(Parent):
    def __init__(self, *, beta=0.1, **rest):
        super().__init__(**rest)

NUMBER = 3
"""


@pytest.mark.parametrize(
    ("text", "node", "said"),
    [
        ("\nimport absent_package", {}, r"importing it raised .*absent_package.*py, line 2"),
        ("1 / 0", {}, r"ZeroDivisionError.*py, line 1"),
        ("def (", {}, r"SyntaxError.*py, line 1"),
        ("", {}, "has no 'Child'"),
        ("Child = 3", {}, "no class or function"),
        (MODULE, {"betta": 1}, r"Did you mean model\.head\.beta\?"),
    ],
)
def test_a_faulty_module_or_argument(text, node, said, write, workdir):
    name = f"own_{workdir.name}"
    write(f"{name}.py", text)
    with pytest.raises(Refusal, match=rf"model\.head\._target_={name}\.Child.*{said}"):
        instantiate({"_target_": f"{name}.Child", **node}, "model.head")


def test_another_error_of_the_constructor_keeps_its_traceback(write):
    write("own_faulty.py", MODULE)
    with pytest.raises(TypeError, match="len"):
        instantiate({"_target_": "own_faulty.Child", "width": 2}, "model.head")
