"""The rules, one file for each family."""

from badgrad.watcher.rule import Rule
from badgrad.watcher.rules import (
    data,
    gradients,
    graphs,
    modes,
    non_finite,
    parameters,
    precision,
    replicas,
    resuming,
    schedules,
)

RULES: list[type[Rule]] = [
    non_finite.NonFinite,
    parameters.NoGradient,
    parameters.NotInOptimizer,
    parameters.TieBroken,
    gradients.NotCleared,
    gradients.Discarded,
    graphs.GraphGrows,
    graphs.SoftmaxTwice,
    precision.StaleCasts,
    precision.LostUpdates,
    precision.ClippedWhileScaled,
    precision.NeverUnscaled,
    schedules.TooFast,
    schedules.NotApplied,
    resuming.LostScheduler,
    resuming.LostOptimizer,
    resuming.Rebuilt,
    modes.DropoutInEval,
    modes.TrainingInEval,
    modes.ValidatingInTrain,
    data.SameShuffle,
    data.SameBatch,
    data.SameRandomness,
    replicas.RanksDiffer,
    replicas.SameData,
]
