"""The design matrix of the reward and propensity models, built from context columns in blocks of rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from regretless.core.types import Array

MAX_DESIGN_COLUMNS = 256
_SAMPLE_ROW_COUNT = 20_000  # Scales and category levels are estimated from this many rows.
_MAX_Z_SCORE = 5  # Limits the leverage of an outlier in a linear model.

_Term = tuple[Array, Callable[[Array], Array]]  # A source column, and its elementwise map to a feature.


class DesignMatrix:
    """Features for a linear model of the contexts in `frame`.

    The columns, in order and truncated to `max_columns`, are: an intercept; the z-score z of each numeric
    column; indicators of category levels and of missing values, most frequent first; and the hinge max(z, 0)
    of each numeric column with more than 3 distinct values.

    The features do not depend on the rewards, so all cross-fitting folds can share them.
    """

    def __init__(self, frame: pl.DataFrame, max_columns: int = MAX_DESIGN_COLUMNS) -> None:
        sample_rows = np.sort(
            np.random.default_rng(0).choice(frame.height, min(frame.height, _SAMPLE_ROW_COUNT), False)
        )
        linear_terms: list[_Term] = []
        hinge_terms: list[_Term] = []
        indicators: list[tuple[int, _Term]] = []  # Each with its frequency in the sample.
        for column in frame:
            if len(linear_terms) >= max_columns:
                break
            sample = column[sample_rows]
            if sample.dtype == pl.String:
                counts = sample.alias("level").drop_nulls().value_counts().sort("count", "level")
                frequent = counts.filter(pl.col("count").is_between(5, len(sample) - 1)).tail(max_columns)
                codes = column.cast(pl.Enum(frequent["level"]), strict=False).to_physical().cast(pl.Int16)
                level_codes = codes.fill_null(-1).to_numpy()
                indicators += [
                    (count, (level_codes, partial(np.equal, code)))
                    for code, count in enumerate(frequent["count"])
                ]
            elif len(non_null := sample.drop_nulls().to_numpy()):
                values = column.to_numpy()  # Nulls become NaN.
                if len(non_null) < len(sample):
                    indicators.append((len(sample) - len(non_null), (values, np.isnan)))
                # Winsorize at the 1st and 99th percentiles, unless that leaves a constant.
                subsample = non_null[:: 1 + len(non_null) // 4000]
                winsorized = np.clip(non_null, *np.quantile(subsample, [0.01, 0.99]))
                winsorized = winsorized if winsorized.min() < winsorized.max() else non_null
                if winsorized.min() < winsorized.max():
                    standardize = partial(_compute_z_scores, winsorized.mean(), winsorized.std())
                    linear_terms.append((values, partial(standardize, -_MAX_Z_SCORE)))
                    hinge_terms += [(values, partial(standardize, 0))] * (len(np.unique(subsample)) > 3)
        indicators.sort(key=lambda indicator: -indicator[0])
        self._terms = [*linear_terms, *(term for _, term in indicators), *hinge_terms][: max_columns - 1]
        self.column_count = 1 + len(self._terms)
        self._cached_matrix = (
            self._build_rows(0, frame.height) if 0 < frame.height * self.column_count <= 2**24 else None
        )

    def get_rows(self, start: int, stop: int) -> Array:
        """Return rows `start` to `stop`, as float32 [row, feature]."""
        return (
            self._build_rows(start, stop) if self._cached_matrix is None else self._cached_matrix[start:stop]
        )

    def _build_rows(self, start: int, stop: int) -> Array:
        columns = np.ones((self.column_count, stop - start), np.float32)
        for index, (values, transform) in enumerate(self._terms, 1):
            columns[index] = transform(values[start:stop])
        return np.ascontiguousarray(columns.T)


def _compute_z_scores(mean: float, std: float, min_z_score: float, values: Array) -> Array:
    """Return z-scores clipped to [`min_z_score`, `_MAX_Z_SCORE`], with 0 for NaN."""
    z_scores = ((values - mean) / std).clip(min_z_score, _MAX_Z_SCORE)
    z_scores[np.isnan(z_scores)] = 0
    return z_scores
