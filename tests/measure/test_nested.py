"""The one tensor finder."""

from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import torch

from badgrad.measure import nested


@dataclass(frozen=True)
class Box:
    inside: object


def test_tensors_are_found_in_order_and_named_as_python_reaches_them():
    a, b, c = torch.zeros(3)
    value = {"k": [a, None, "text"], 2: namedtuple("Pair", "x y")(Box(b), c), "again": a}
    named = nested.named_tensors_in(value, "value")
    assert list(named) == [
        "value['k'][0]",
        "value[2][0].inside",
        "value[2][1]",
        "value['again']",
    ]
    assert all(eval(name, {"value": value}) is tensor for name, tensor in named.items())
    assert [*map(id, nested.tensors_in(value))] == [*map(id, (a, b, c, a))]
    moved = nested.replace_tensors(value, lambda tensor: tensor + 1)
    assert moved[2].x.inside == 1 and nested.tensors_in(value) == [0] * 4


def test_a_container_may_hold_itself():
    value = [torch.zeros(())]
    value.append(value)
    assert list(nested.named_tensors_in(value, "v")) == ["v[0]"]


def test_other_ways_in():
    late = [*range(100), torch.zeros(())]
    assert nested.tensors_in(late) and not nested.tensors_in(late, nested.first_children)
    holder = SimpleNamespace(deep=[SimpleNamespace(tensor=torch.zeros(()))], code=torch)
    assert len(nested.tensors_in(holder, nested.referents)) == 1 and not nested.tensors_in(
        holder
    )
