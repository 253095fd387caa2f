"""The whole training step of `fine_tune`, on the stock model, with and without the watcher."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from torch import Tensor

from badgrad.bench.benchmark import Build, Step, Trial
from badgrad.bench.ops import fine_tune
from badgrad.bench.results import OURS, Case
from badgrad.watcher.hooks import Hooks
from badgrad.watcher.ranks import Ranks
from badgrad.watcher.rule import FIRST_STEPS, PERIOD, Run
from badgrad.watcher.rules import RULES

unwatched = fine_tune.training(lambda model: model)


def watched(step_number: int) -> Build:
    """Contenders take turns, so the hooks go in before each step, which is not timed."""

    def build(case: Case, inputs: Sequence[Tensor]) -> Trial:
        plain_step = unwatched(case, inputs).prepare()
        run = Run(lambda finding: None, Ranks("benchmark"))
        rules = [kind(run) for kind in RULES]
        hooks = Hooks(run, rules)

        def prepare() -> Step:
            if failed := [rule.name for rule in rules if rule.has_failed] + hooks.failures:
                raise RuntimeError(f"the watcher failed, so it is not timed: {failed}")
            run.step, hooks.finished_steps = step_number, step_number - 1
            for rule in rules:
                rule.done = False  # A finding would switch it off, and make the step cheaper.
            hooks.install(undo := ExitStack())

            def step() -> Sequence[Tensor]:
                with undo:
                    return plain_step()

            return step

        return Trial(prepare)

    return build


BENCHMARK = replace(
    fine_tune.BENCHMARK,
    contenders={
        OURS: watched(PERIOD // 2),
        "a step read closely": watched(FIRST_STEPS // 2),
        "unwatched": unwatched,
    },
)
