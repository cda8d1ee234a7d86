"""One function for each plot, which works out its numbers and returns a ``Chart``."""

from dcv.reporting.charts.chart import Chart as Chart
from dcv.reporting.charts.classification import calibration as calibration
from dcv.reporting.charts.classification import confusion as confusion
from dcv.reporting.charts.classification import roc as roc
from dcv.reporting.charts.classification import roc_of_models as roc_of_models
from dcv.reporting.charts.columns import importance as importance
from dcv.reporting.charts.errors import error_correlation as error_correlation
from dcv.reporting.charts.errors import predictions as predictions
from dcv.reporting.charts.errors import residuals as residuals
from dcv.reporting.charts.folds import splits as splits
from dcv.reporting.charts.models import race as race
from dcv.reporting.charts.models import scores as scores
from dcv.reporting.charts.models import summary as summary
from dcv.reporting.charts.models import weights as weights
from dcv.reporting.charts.models import work as work
