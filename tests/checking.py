"""What the tests of `check` share."""

import torch

import badgrad
from support import DEVICE


def made(make, *args):
    with torch.device(DEVICE):
        return make(*args)


def found_by(report):
    return {finding.probe for finding in report.findings}


class Faults(dict):
    """Each is a function of `faulty`, and returns `fn` and `args`."""

    def found_by(self, probe, **options):
        def add(make):
            self[make.__name__] = make, probe, options
            return make

        return add

    def assert_found(self, name):
        make, probe, options = self[name]
        report = badgrad.check(*made(make, True), probes=[probe], **options)
        assert found_by(report) == {probe}, report

    def assert_twin_passes(self, name):
        make, probe, options = self[name]
        report = badgrad.check(*made(make, False), skip="compile", **options)
        # An error is the right answer to a double backward, and leaves nothing to compare.
        assert report.ok and (probe in report.passed or "once_differentiable" in str(report))
