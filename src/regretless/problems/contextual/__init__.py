"""Contextual problems."""

from regretless.problems.contextual.classification import Labels
from regretless.problems.contextual.linear import Linear, Logistic
from regretless.problems.contextual.news import News

__all__ = ["Linear", "Logistic", "News", "Labels"]  # noqa: RUF022
