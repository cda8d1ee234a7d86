"""A pytest plugin: under CI=true, a test that skips fails, unless its reason is listed here.

A skip is right on a developer's machine that lacks a browser or has another scikit-learn. In CI it
would let a test stop running without anyone noticing.
"""

import os

import pytest

# Each is how a reason begins.
ALLOWED_IN_CI = (
    "needs dask-jobqueue, SLURM and munge",
    "cannot make network namespaces",  # which takes a right that a container may lack
    "needs a scikit-learn before 1.7",
    "SCIPY_ARRAY_API is not set",  # scikit-learn's own checks, of a feature that dcv does not claim
)


def fail_if_it_should_have_run(report):
    is_ci = os.environ.get("CI", "").lower() in ("true", "1")
    if is_ci and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1].removeprefix("Skipped: ")
        if not reason.startswith(ALLOWED_IN_CI):
            report.outcome = "failed"
            report.longrepr = (
                f"This must run in CI, and was skipped: {reason}\n"
                "Have .ci/run install what it needs; see also .ci/constraints.txt."
            )
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_it_should_have_run((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_it_should_have_run((yield))
