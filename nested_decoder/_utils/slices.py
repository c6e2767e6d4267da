"""Split a range of indices into slices."""


def make_slices(start: int, stop: int, size: int) -> list[slice]:
    """Unlike ``gen_batches``, this validates nothing, which matters in hot loops."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
