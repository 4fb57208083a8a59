"""Programs are lists of short byte strings, one for each statement, which Hypothesis can shrink."""

import os

from hypothesis import HealthCheck, settings, strategies

# `make test-long` asks for more.
COUNT = int(os.environ.get("FIRESTEEL_TEST_PROGRAMS", "600"))
seeded = settings(
    max_examples=COUNT,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
statement = strategies.binary(min_size=12, max_size=12)
statements = strategies.lists(statement, min_size=2, max_size=14)


def alternatives(text):
    return text.strip().replace("\n", " | ").split(" | ")


class Choices:
    """A byte makes each choice. Zero, and running out, choose the first and simplest."""

    def __init__(self, data):
        self.data = iter(data)

    def pick(self, options):
        return options[next(self.data, 0) % len(options)]
