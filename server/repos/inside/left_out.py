"""The plug-ins that would measure coverage, start processes or change the order of the tests.

A repository's settings may still name their options, which are accepted and ignored.
"""

PLUGINS = ("pytest_cov", "xdist", "xdist.looponfail", "randomly")
OPTIONS = (
    *("--cov", "--cov-report", "--cov-config", "--cov-fail-under", "--cov-context"),
    *("-n", "--numprocesses", "--dist"),
)
SWITCHES = ("--cov-append", "--cov-branch", "--no-cov", "--no-cov-on-fail")
