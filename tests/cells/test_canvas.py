import numpy as np
import pytest

from nested_decoder.cells._canvas import Canvas, check_images


def test_canvas_pads_and_preserves_relative_brightness():
    dim, bright = np.full((2, 2, 4), 100, "uint16"), np.full((2, 4, 2), 60000, "uint16")
    dim[:, 0, 0], bright[1] = 0, 400
    images = check_images([dim, bright])
    dim_canvas, bright_canvas = Canvas.fit(images, None, None).transform(images)
    np.testing.assert_array_equal(
        bright_canvas[0] > 0, np.tile([False, True, True, False], (4, 1))
    )
    np.testing.assert_allclose(
        bright_canvas[:, 1, 1] / dim_canvas[:, 1, 1], [600, 4], rtol=1e-5
    )
    with pytest.warns(UserWarning, match="crops 2 of the images"):
        assert Canvas.fit(images, 3, (0, 1)).transform(images).shape == (2, 2, 3, 3)
