"""Saliency maps and the gallery of errors, and canvases that are rendered lazily."""

import numpy as np
import pytest

pytest.importorskip("timm")
from nested_decoder import NestedImageClassifier
from nested_decoder.cells import _canvas
from tests.support.cells import make_cells, save_random_weights

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_spots(class_count):
    """Return noise with a bright spot in channel 1, at a class-dependent position."""
    y = np.arange(24 * class_count) % class_count
    images = np.random.default_rng(0).random((len(y), 2, 16, 16))
    for image, label in zip(images, y, strict=True):
        image[1, 5 * label : 5 * label + 4, :4] += 3
    return list(images), y, np.arange(len(y)) // (8 * class_count)


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        ("logistic_pixels", 2),
        ("logistic_pixels", 3),
        ("mlp", 3),
        ("lenet", 2),
        ("embedding", 2),
        ("pretrained", 2),
        ("finetuned", 2),
    ],
)
def test_compute_saliency_sums_to_score_difference(tmp_path, model, class_count):
    images, y, groups = make_spots(class_count)
    settings = {"logistic_pixels": {"C": 1.0}, "embedding": {"shrinkage": 0.5}}.get(
        model, {"max_epochs": 15, "learning_rate": 3e-3}
    )
    params = {"augment": model == "embedding", "intensity_range": (0, 4)}
    if has_backbone := model in ("embedding", "pretrained", "finetuned"):
        settings["input_size"] = 32
        weights = save_random_weights("test_resnet", tmp_path)
        params |= {"backbone": "test_resnet", "weights": weights}
    classifier = NestedImageClassifier(model, estimator_args=settings, **params)
    classifier.fit(images, y, groups)
    saliency = classifier.compute_saliency(images[1:2], label=1, n_steps=48)[0]
    scores = classifier.decision_function([images[1], 0 * images[1]])
    if class_count > 2:
        scores = scores[:, 1] - scores[:, [0, 2]].mean(axis=1)
    assert saliency.sum() == pytest.approx(scores[0] - scores[1], rel=0.1)
    if not has_backbone:
        channel, row, column = np.unravel_index(saliency.argmax(), saliency.shape)
        assert (channel, 5 <= row < 9, column < 4) == (1, True, True)
    assert len(classifier.plot_saliency(images, 1).images) == 3 * class_count


def test_plot_errors_shows_file_names_and_channel_colors():
    images, y, groups = make_cells(channels=2)
    y[1] = "b"
    paths = [f"plate/cell_${index}$.tif" for index in range(len(y))]
    classifier = NestedImageClassifier("logistic_size_intensity")
    classifier.fit(images, y, groups, sample_metadata={"path": paths})
    ax = classifier.plot_errors(images)
    assert [text.get_text() for text in ax.texts] == [
        "true b\npredicted a\ngroup 0\ncell_\\$1\\$.tif"
    ]
    red, green, blue = np.moveaxis(ax.images[0].get_array(), -1, 0)
    assert (red == blue).all()
    assert (red != green).any()
    assert "channel 1: green, channel 2: magenta" in ax.get_xlabel()
    with pytest.raises(ValueError, match="requires a model that sees pixels"):
        classifier.compute_saliency(images)


def test_lazy_canvases_give_the_same_predictions(monkeypatch, tmp_path):
    images, y, groups = make_cells()
    classifier = NestedImageClassifier("logistic_size_intensity")
    expected = classifier.fit(images, y, groups).decision_function(images)
    monkeypatch.setattr(_canvas, "_MAX_EAGER_BYTES", 0)
    classifier.set_params(checkpoint=tmp_path).fit(images, y, groups)
    np.testing.assert_array_equal(classifier.decision_function(images), expected)
