"""A slow implementation of "lda", with explicit covariance matrices and loops."""

import numpy as np
from sklearn.feature_selection import f_classif

from nested_decoder._backends.cross_fit import make_cross_fit_splits
from nested_decoder._backends.protocol import TrainingSet


def compute_class_means(X, y):
    return np.array([X[y == label].mean(axis=0) for label in np.unique(y)])


def compute_feature_weights(Z, y, groups, exponent):
    """Return the squared weights, and their derivative with respect to log F."""
    row_count, class_count = len(y), y.max() + 1
    fitted = compute_class_means(Z, y)[y]
    offsets = np.zeros_like(Z)
    for group in np.unique(groups):
        if len(set(y[groups == group])) > 1:
            offsets[groups == group] = (Z - fitted)[groups == group].mean(axis=0)
    residual = np.maximum(((Z - fitted - offsets) ** 2).mean(axis=0), 1 / row_count)
    f_scores = (fitted**2).mean(axis=0) / (
        (row_count - class_count) * residual + 10 * residual.mean()
    )

    def compute_squared_weights(log_factor):
        evidence = (class_count - 1) * np.exp(log_factor) * f_scores / f_scores.mean()
        return ((evidence + 5) / (class_count + 4)) ** (2 * exponent)

    derivative = (compute_squared_weights(1e-5) - compute_squared_weights(-1e-5)) / 2e-5
    return compute_squared_weights(0), derivative


def fit_plain_lda(Z, y, penalty):
    """Return the map from samples to Mahalanobis products with the class means."""
    center = Z.mean(axis=0)
    means = compute_class_means(Z - center, y)
    residuals = Z - center - means[y]
    covariance = residuals.T @ residuals / len(y) + penalty * np.eye(Z.shape[1])
    coef = np.linalg.solve(covariance, means.T)
    return lambda samples: (samples - center) @ coef


def soften_clip(values, width):
    return np.minimum((values + np.sqrt(values**2 + 4 * width**2)) / 2, 1)


def compute_log_posteriors(
    X, y, groups, X_test, *, feature_count, shrinkage, exponent=0.5, priors=None
):
    """Return the log posteriors of ``X_test``, up to a constant per sample."""
    row_count, class_count = len(y), y.max() + 1
    Z, Z_test = ((array - X.mean(axis=0)) / X.std(axis=0) for array in (X, X_test))
    squared_weights, derivatives = compute_feature_weights(Z, y, groups, exponent)
    f_scores = f_classif(Z, y)[0]
    order = np.argsort(-f_scores)
    kept = order[:feature_count]
    derivative = derivatives[kept].sum()
    if feature_count < len(order):
        log_cutoff = np.log(
            f_scores[order[feature_count - 1 : feature_count + 1]]
        ).mean()
        derivative += (
            squared_weights[abs(np.log(f_scores) - log_cutoff) < 0.1].sum() / 0.2
        )
    selection_bias = 1 + 2 * derivative / squared_weights[kept].sum() / (
        class_count - 1
    )

    within_variances = (Z - compute_class_means(Z, y)[y]).var(axis=0)
    trace = (np.maximum(within_variances, 1 / row_count) * squared_weights)[kept].sum()
    penalty = shrinkage / (1 - shrinkage) * trace / min(row_count, feature_count)
    Z, Z_test = ((array * np.sqrt(squared_weights))[:, kept] for array in (Z, Z_test))

    frequencies = np.bincount(y) / row_count
    score_samples = fit_plain_lda(Z, y, penalty)
    roots = np.sqrt(frequencies)
    products = compute_class_means(score_samples(Z), y) * np.outer(roots, roots)
    eigenvalues, eigenvectors = np.linalg.eigh(products)
    variances, codes = eigenvalues[1:], eigenvectors[:, 1:] / roots[:, None]
    projection = frequencies[:, None] * codes

    errors, held_out_codes, size_ratios = [], [], []
    for train, rows in make_cross_fit_splits(
        TrainingSet(np.arange(row_count), y), groups
    ):
        scores = fit_plain_lda(Z[train.rows], train.labels, penalty)(Z) @ projection
        expected = compute_class_means(scores[train.rows], train.labels)
        errors += list(expected[y[rows]] - scores[rows])
        held_out_codes += list(codes[y[rows]])
        size_ratios += [len(train.rows) / row_count] * len(rows)
    errors, held_out_codes = np.array(errors), np.array(held_out_codes)
    slope_terms = errors * held_out_codes / (held_out_codes**2).sum(axis=0)
    optimism = np.maximum(size_ratios @ slope_terms, 0)
    residuals = errors - slope_terms.sum(axis=0) * held_out_codes
    noise_variances = variances * (residuals**2).mean(axis=0).sum() / variances.sum()

    weights = soften_clip(1 - optimism / variances, 0.15)
    expected_variances = variances * soften_clip(
        1 - selection_bias * optimism / variances,
        np.sqrt(noise_variances / row_count) / variances,
    )
    scale = (weights @ expected_variances) / (weights**2 @ noise_variances)
    test_scores = score_samples(Z_test) @ projection
    columns = [
        scale * (test_scores - code * expected_variances / 2) @ (weights * code)
        for code in codes
    ]
    return np.column_stack(columns) + np.log(frequencies if priors is None else priors)
