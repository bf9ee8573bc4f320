"""Maximum likelihood estimation with cluster-robust confidence intervals, independent of any agent or game."""

from collections.abc import Callable, Mapping
from itertools import combinations_with_replacement

import numpy as np
from scipy import optimize

from refgame.experiments.metrics.intervals import NORMAL_QUANTILE, compute_mean_standard_error, compute_standard_error
from refgame.experiments.result_types import Interval

ParameterValues = dict[str, float]
LogLikelihoodFunction = Callable[[ParameterValues], np.ndarray]  # returns the log-likelihoods as [round]
Bounds = Mapping[str, tuple[float, float]]  # parameter name -> lower and upper bound

_RELATIVE_STEP = 1e-3  # for finite differences, as a fraction of the parameter's scale
_LOG_LIKELIHOOD_TOLERANCE = 1e-3  # total log-likelihoods that differ by less count as equal
_MIN_EIGENVALUE = 1e-4  # of the normalized information matrix; below it, the parameters are not identifiable


def optimize_likelihood(
    log_likelihood_fn: LogLikelihoodFunction,
    initial_values: ParameterValues,
    bounds: Bounds,
    rows: np.ndarray | slice = slice(None),
) -> ParameterValues:
    """Return the values within `bounds` that maximize the likelihood of `rows`, by L-BFGS-B from `initial_values`."""
    scales = _get_parameter_scales(initial_values)

    def to_parameter_values(scaled_values: np.ndarray) -> ParameterValues:
        named_values = zip(initial_values, scaled_values * scales, strict=True)
        return {name: float(np.clip(value, *bounds[name])) for name, value in named_values}

    solution = optimize.minimize(
        lambda scaled_values: -log_likelihood_fn(to_parameter_values(scaled_values))[rows].mean(),
        np.array([*initial_values.values()]) / scales,
        method="L-BFGS-B",
        bounds=np.array([bounds[name] for name in initial_values]) / scales[:, None],
        options={"eps": 1e-7, "ftol": 1e-12, "gtol": 1e-6},
    )
    return to_parameter_values(solution.x)


def find_parameters_at_bounds(
    log_likelihood_fn: LogLikelihoodFunction, best_values: ParameterValues, bounds: Bounds
) -> ParameterValues:
    """Return each parameter whose likelihood at one of its `bounds` is as high as at `best_values`, with that bound."""
    threshold = log_likelihood_fn(best_values).sum() - _LOG_LIKELIHOOD_TOLERANCE
    values_at_bounds = {}
    for name in best_values:
        for bound in bounds[name]:
            if log_likelihood_fn(best_values | {name: bound}).sum() >= threshold:
                values_at_bounds[name] = bound
    return values_at_bounds


def compute_parameter_intervals(
    log_likelihood_fn: LogLikelihoodFunction, best_values: ParameterValues, clusters: np.ndarray, bounds: Bounds
) -> dict[str, Interval | None]:
    """Return a 95% interval for each of `best_values`, clipped to `bounds`, from the sandwich estimator.

    `clusters [round]` holds each round's cluster index; rounds in one cluster may be correlated. All intervals are None
    if there is only one cluster, or if the maximum is not unique, as when the data cannot separate two parameters.
    """
    parameter_count = len(best_values)
    cluster_count = clusters.max() + 1
    steps = np.diag(_RELATIVE_STEP * _get_parameter_scales(best_values))  # row i is the step in parameter i
    lower_bounds, upper_bounds = np.array([bounds[name] for name in best_values]).T
    # Keep all points of the finite differences inside the bounds.
    center = np.clip([*best_values.values()], lower_bounds + 3 * steps.diagonal(), upper_bounds - 3 * steps.diagonal())

    def compute_derivatives(point: np.ndarray, index: int) -> np.ndarray:
        """Return the `[round]` central differences at `point` with respect to parameter `index`."""
        upper = log_likelihood_fn(dict(zip(best_values, point + steps[index], strict=True)))
        lower = log_likelihood_fn(dict(zip(best_values, point - steps[index], strict=True)))
        return (upper - lower) / (2 * steps[index, index])

    information = np.zeros_like(steps)  # the observed information matrix, which is the negative Hessian
    for row, column in combinations_with_replacement(range(parameter_count), 2):
        lower_derivative = compute_derivatives(center - steps[column], row).sum()
        upper_derivative = compute_derivatives(center + steps[column], row).sum()
        entry = (lower_derivative - upper_derivative) / (2 * steps[column, column])
        information[row, column] = information[column, row] = entry
    if cluster_count < 2 or not _is_identifiable(information):
        return dict.fromkeys(best_values)

    cluster_gradients = [np.bincount(clusters, compute_derivatives(center, index)) for index in range(parameter_count)]
    influences = np.linalg.solve(information, cluster_gradients)  # [parameter, cluster]
    independent_errors = np.sqrt(np.linalg.inv(information).diagonal())
    intervals: dict[str, Interval | None] = {}
    for index, (name, value) in enumerate(best_values.items()):
        robust_margin = compute_standard_error(influences[index], np.bincount(clusters)).margin
        # An interval is never narrower than it would be for independent rounds.
        margin = max(robust_margin, NORMAL_QUANTILE * independent_errors[index])
        intervals[name] = np.clip([value - margin, value + margin], *bounds[name]).tolist()
    return intervals


def compute_log_likelihood_interval(log_likelihoods: np.ndarray, clusters: np.ndarray) -> Interval | None:
    """Return the 95% interval of the sum of `log_likelihoods [round]`; None if there is only one cluster.

    It is symmetric in the logarithm of the negated sum, since a log-likelihood has a long tail only below.
    """
    if not clusters.max():
        return None
    total = float(log_likelihoods.sum())
    if total == 0:
        return [0.0, 0.0]
    standard_error = compute_mean_standard_error(np.bincount(clusters, log_likelihoods), np.bincount(clusters))
    factor = float(np.exp(standard_error.margin / abs(log_likelihoods.mean())))
    return [total * factor, total / factor]


def compute_held_out_log_likelihoods(
    log_likelihood_fn: LogLikelihoodFunction, best_values: ParameterValues, bounds: Bounds, fold_indices: np.ndarray
) -> np.ndarray:
    """Return the cross-validated `[round]` log-likelihoods for the folds in `fold_indices [round]`.

    Each fold is scored with values that are fitted to the other folds, starting from `best_values`.
    """
    log_likelihoods = np.empty(len(fold_indices))
    for fold_index in np.unique(fold_indices):
        is_held_out = fold_indices == fold_index
        fold_values = optimize_likelihood(log_likelihood_fn, best_values, bounds, ~is_held_out)
        log_likelihoods[is_held_out] = log_likelihood_fn(fold_values)[is_held_out]
    return log_likelihoods


def _is_identifiable(information: np.ndarray) -> bool:
    """Return whether the `information` matrix, normalized to a unit diagonal, is clearly positive definite."""
    scales = np.sqrt(np.abs(information.diagonal()))
    if not scales.all():
        return False
    is_degenerate = np.linalg.eigvalsh(information / np.outer(scales, scales)).min() < _MIN_EIGENVALUE
    return not is_degenerate


def _get_parameter_scales(values: ParameterValues) -> np.ndarray:
    """Return the magnitude of each of `values`, with a floor so that a value of 0 has a usable scale."""
    return np.maximum(np.abs([*values.values()]), 0.5)
