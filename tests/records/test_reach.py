"""A fingerprint changes with the code that can run, however it is imported, and only then."""

import ast

import pytest

from badgrad.records import home
from badgrad.records.hashing import canonical, digest
from badgrad.records.reach import FIGURES, Reach

LEAF = """
import os
import json
from functools import cache

LIMIT = 1

def helper():
    return os.sep + "helper"

def used():
    return helper()

@cache
def unused():
    return json.dumps("unused")

@register
def registered():
    return "registered"
"""
FILES = {
    "__init__.py": "if TYPE_CHECKING:\n    from badgrad.tools.leaf import used\nNAMES = []\n",
    "tools/__init__.py": "SETTING = 'package'\n",
    "tools/leaf.py": LEAF,
    "tools/near.py": "from .leaf import used as renamed\n",
    "tools/late.py": "def late():\n    from . import leaf\n    return leaf.used()\n",
    "tools/named.py": "def named():\n    return import_module('.leaf', __package__).used()\n",
    "table/__init__.py": "from ..tools import leaf\nTABLE = [leaf.used]\n",
    "tools/figures.py": "from badgrad.tools.leaf import used\ndef draw():\n    used()\n",
}
DIRECT = "from badgrad.tools.leaf import used\nused()"


@pytest.fixture
def moves(tmp_path, monkeypatch):
    monkeypatch.setattr(home, "PACKAGE", tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def after_edit(code, old, new, name="tools/leaf.py"):
        before = Reach([code], without=FIGURES).fingerprint()
        assert old in FILES[name]
        (tmp_path / name).write_text(FILES[name].replace(old, new))
        return Reach([code], without=FIGURES).fingerprint() != before

    return after_edit


@pytest.mark.parametrize(
    "code",
    [
        DIRECT,
        "import badgrad.tools.leaf\nbadgrad.tools.leaf.used()",
        "import badgrad.tools.leaf as leaf\nleaf.used()",
        "from badgrad.tools import leaf as short\nshort.used()",
        "from badgrad.tools import leaf\ngetattr(leaf, name)()",
        "from badgrad.tools.leaf import *\nused()",
        "from badgrad import *\nused()",
        "from badgrad import used\nused()",
        "import badgrad as bg\nbg.used()",
        "import badgrad\ngetattr(badgrad, name)()",
        "from badgrad.tools.near import renamed\nrenamed()",
        "from badgrad.tools.late import late\nlate()",
        "from badgrad.tools.named import named\nnamed()",
        "from badgrad.table import TABLE\nTABLE[0]()",
        "import_module('badgrad.tools.leaf').used()",
        "__import__('badgrad').used()",
        "import_module(f'badgrad.tools.{name}')",
        "resolve_name('badgrad.tools.leaf:used')()",
        "run([python, '-m', 'badgrad.tools.leaf'])",
        "run([python, '-c', 'from badgrad.tools.leaf import used; used()'])",
    ],
)
def test_a_helper_counts_however_its_caller_is_imported(moves, code):
    assert moves(code, '"helper"', '"changed"')


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("LIMIT = 1", "LIMIT = 2", True),
        ('"registered"', '"changed"', True),
        ("import os", "import ntpath as os", True),
        ("import json", "import json\nimport readline", True),
        ('"unused"', '"changed"', False),
        ("import json", "import pickle as json", False),
        ("import os\nimport json", "import json\nimport os", False),
        ("LIMIT = 1", "LIMIT = 1\ndef another():\n    pass", False),
        ("def used():", "def used(\n):  # Why.\n    'A docstring.'", False),
    ],
)
def test_which_edits_of_a_module_count(moves, old, new, expected):
    assert moves(DIRECT, old, new) == expected


def test_importing_a_constant_uses_no_function(moves):
    assert not moves("from badgrad.tools.leaf import LIMIT\nLIMIT", '"helper"', '"changed"')


def test_a_package_on_the_way_counts(moves):
    assert moves(DIRECT, "'package'", "'changed'", "tools/__init__.py")


def test_a_new_export_does_not(moves):
    assert not moves("import badgrad\nbadgrad.used()", "[]", "['new']", "__init__.py")


@pytest.mark.parametrize(
    "code",
    [
        "import badgrad",
        "print('badgrad', 'see badgrad.tools.leaf')",
        "from badgrad.tools.figures import draw\ndraw()",
    ],
)
def test_code_that_is_only_mentioned_or_only_draws_does_not_count(moves, code):
    assert not moves(code, '"helper"', '"changed"')


def test_the_hash_is_the_same_on_every_python():
    code = """
class Shape(Base, flag=None):
    def area(self, /, scale: float = 1e-3, *rest, **more) -> "Shape":
        return f"{scale!r:>{self.width}} and {rest[0]:.2f}" " \u00e9 " f"{more=}", b"x", ...
"""
    assert (
        digest([canonical(ast.parse(code))])
        == "bc9f828a11710b1c62d1a4438797eb79bb125fa696bf6e93c8877373d278e306"
    )
