"""Fast, leak-free nested cross-validation for decoding."""

from importlib.metadata import version

import lazy_loader

# The names of __init__.pyi load on first use, so that --help does not import nilearn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("nested-decoder")
