"""The paragraph that ``NestedResults.methods`` generates."""

import sklearn
from sklearn.model_selection import GroupShuffleSplit

from nested_decoder import (
    NestedDecoder,
)


def test_methods_reports_fitted_settings(brain):
    decoder = NestedDecoder(
        "logistic",
        brain.mask,
        cv=2,
        smoothing_fwhm=4.5,
        screening_percentile=[10, 40],
        class_weight="balanced",
        inner_cv=GroupShuffleSplit(2, test_size=1, random_state=17),
        outer_cv=5,
    )
    decoder.fit(brain.imgs, brain.labels, brain.groups, holdout_groups=3)
    text = decoder.results_.methods()
    for fragment in (
        "face, house from 72 samples in 6 groups",
        "logistic, with {'class_weight': 'balanced'}",
        "4.5 mm",
        "5 outer folds (GroupKFold(n_splits=5",
        "random_state=17",
        "screening_percentile: 10, 40; C: 0.001, 0.01, 0.1, 1, 10",
        "bagged",
        "held-out groups (3)",
        f"{decoder.results_.mean_score:.3f} ±",
        f"scikit-learn {sklearn.__version__}",
    ):
        assert fragment in text
