"""What the loss's graph shows."""

from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from badgrad.measure.graph import graph_nodes, is_a
from badgrad.measure.internals import age_of
from badgrad.watcher.rule import Rule

STEPS = 5
RESHAPES = ("View", "Reshape", "Transpose", "Permute", "Squeeze", "Clone", "ToCopy", "Slice")


class GraphGrows(Rule):
    name, chapter = "graph-grows", "backward-twice"
    lacks = "backward() was not seen in five steps"

    def set_up(self) -> None:
        self.newest = self.step = 0
        self.old_nodes: list[int] = []

    def backward_begins(self, losses: list[Tensor]) -> None:
        if self.step == self.run.step or len(self.old_nodes) == STEPS:
            return
        ages = [age_of(node) for node in graph_nodes(losses) if not hasattr(node, "variable")]
        self.old_nodes.append(sum(age <= self.newest for age in ages) if self.step else 0)
        self.newest, self.step = max(ages, default=0), self.run.step
        if len(self.old_nodes) == STEPS:
            self.verdict.passes()
            if self.old_nodes == sorted(set(self.old_nodes)):
                message = (
                    f"Its graph holds {self.old_nodes[-1]} nodes of earlier steps, and more "
                    "each time. Detach the state or the total that is carried from step to "
                    "step."
                )
                self.found("the loss", message)


class SoftmaxTwice(Rule):
    name = "softmax-twice"
    lacks = "the first step's graph shows no loss that takes logits"

    def backward_begins(self, losses: list[Tensor]) -> None:
        for node in graph_nodes(losses) if self.run.step == 1 else ():
            if is_a(node, "NllLoss") and is_a(source(node), "LogSoftmaxBackward"):
                self.examine(source(source(node)), "SoftmaxBackward", "cross_entropy")
            elif is_a(node, "BinaryCrossEntropyWithLogits"):
                loss = "binary_cross_entropy_with_logits"
                self.examine(source(node), "SigmoidBackward", loss)

    def examine(self, node: Any, squashing: str, loss: str) -> None:
        self.verdict.passes()
        if isinstance(node, BackwardCFunction):
            self.verdict.give_up("the logits come from compiled code or a custom function")
        elif is_a(node, squashing):
            op = squashing.removesuffix("Backward").lower()
            message = (
                f"{loss} applies a {op} itself, and is given the result of one. So the model "
                f"can never become confident. Give it the logits, from before the {op}."
            )
            self.found("the loss", message)


def source(node: Any) -> Any:
    """What computed the node's first input."""
    node = node.next_functions[0][0]
    while is_a(node, RESHAPES):
        node = node.next_functions[0][0]
    return node
