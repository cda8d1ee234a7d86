"""One function for each plot, which works out its numbers and returns a ``Chart``."""

from dcv.reporting.charts.chart import Chart as Chart
from dcv.reporting.charts.confusion_matrix import confusion as confusion
from dcv.reporting.charts.correlation import error_correlation as error_correlation
from dcv.reporting.charts.curves import calibration as calibration
from dcv.reporting.charts.curves import roc as roc
from dcv.reporting.charts.folds import splits as splits
from dcv.reporting.charts.regression import predictions as predictions
from dcv.reporting.charts.regression import residuals as residuals
from dcv.reporting.charts.stacks import weights as weights
from dcv.reporting.charts.standings import scores as scores
from dcv.reporting.charts.standings import summary as summary
from dcv.reporting.charts.timing import work as work
