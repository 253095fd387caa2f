"""What the tests of `check` share."""

import torch

import badgrad
from badgrad.checker.probes import GIVEN, PROBES
from support import DEVICE

EAGER = [name for name in PROBES if name not in ("compile", *GIVEN)]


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
        make, _, options = self[name]
        report = badgrad.check(*made(make, False), probes=EAGER, **options)
        assert report.ok, report
