"""What the loss's graph shows."""

from typing import Any

from torch import Tensor

from badgrad.checker.subject import graph_nodes
from badgrad.watcher.private import age_of
from badgrad.watcher.rule import Rule, Run

STEPS = 5
RESHAPES = ("View", "Reshape", "Transpose", "Permute", "Squeeze", "Clone", "ToCopy", "Slice")


def nodes_of(losses: list[Tensor]) -> list[Any]:
    return list(graph_nodes({str(index): loss for index, loss in enumerate(losses)}))


class GraphGrows(Rule):
    name, chapter = "graph-grows", "backward-twice"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.newest = self.step = 0
        self.old_nodes: list[int] = []

    def backward_begins(self, losses: list[Tensor]) -> None:
        if self.step == self.run.step or self.run.step > STEPS:
            return
        ages = [age_of(node) for node in nodes_of(losses) if not hasattr(node, "variable")]
        self.old_nodes.append(sum(age <= self.newest for age in ages) if self.step else 0)
        self.newest, self.step = max(ages, default=0), self.run.step
        if len(self.old_nodes) == STEPS:
            self.untried = ""
            if self.old_nodes == sorted(set(self.old_nodes)):
                message = (
                    f"Its graph holds {self.old_nodes[-1]} nodes of earlier steps, and more "
                    "each time. Detach the state or the total that is carried from step to "
                    "step."
                )
                self.found("the loss", message)


class SoftmaxTwice(Rule):
    name = "softmax-twice"
    untried = "no loss that takes logits was seen"

    def backward_begins(self, losses: list[Tensor]) -> None:
        for node in nodes_of(losses) if self.run.step == 1 else ():
            if node.name().startswith("NllLoss") and is_a(source(node), "LogSoftmaxBackward"):
                self.examine(source(source(node)), "SoftmaxBackward", "cross_entropy")
            elif node.name().startswith("BinaryCrossEntropyWithLogits"):
                self.examine(
                    source(node), "SigmoidBackward", "binary_cross_entropy_with_logits"
                )

    def examine(self, node: Any, squashing: str, loss: str) -> None:
        self.untried = ""
        if is_a(node, squashing):
            op = squashing.removesuffix("Backward").lower()
            message = (
                f"{loss} applies a {op} itself, and is given the result of one. So the model "
                f"can never become confident. Give it the logits, from before the {op}."
            )
            self.found("the loss", message)


def is_a(node: Any, kind: str) -> bool:
    return node is not None and node.name().startswith(kind)


def source(node: Any) -> Any:
    """What computed the node's first input."""
    node = node.next_functions[0][0]
    while node is not None and node.name().removeprefix("Unsafe").startswith(RESHAPES):
        node = node.next_functions[0][0]
    return node
