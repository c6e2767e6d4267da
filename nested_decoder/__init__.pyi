from . import datasets as datasets
from .cells._loader import CellImages as CellImages
from .cells._loader import load_cell_images as load_cell_images
from .cells._quality import QualityFilter as QualityFilter
from .estimators._decoder import NestedDecoder as NestedDecoder
from .estimators._decoder import NestedDecoderRegressor as NestedDecoderRegressor
from .estimators._image_classifier import NestedImageClassifier as NestedImageClassifier
from .estimators._linear_predictor import LinearPredictor as LinearPredictor
from .estimators._loading import load_estimator as load_estimator
from .estimators._migration import migrate_pickle as migrate_pickle
from .estimators._region_decoder import NestedRegionDecoder as NestedRegionDecoder
from .estimators._search import NestedSearchCV as NestedSearchCV
from .estimators._searchlight import NestedSearchLight as NestedSearchLight
from .fmri._runs.bids import load_bids as load_bids
from .fmri._runs.loader import Runs as Runs
from .fmri._runs.loader import load_runs as load_runs
from .inference._cohort import Cohort as Cohort
from .inference._cohort import fit_cohort as fit_cohort
from .inference._comparison import Comparison as Comparison
from .inference._comparison import compare as compare
from .inference._comparison import compare_with_untuned as compare_with_untuned
from .inference._group_map import GroupMap as GroupMap
from .inference._map_permutation import MapPermutationResult as MapPermutationResult
from .inference._permutation import PermutationResult as PermutationResult
from .inference._permutation import permutation_test as permutation_test
from .results._results import NestedResults as NestedResults

__version__: str
