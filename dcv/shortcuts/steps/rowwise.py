"""The steps that learn nothing, so that one transform of all the rows serves every split."""

from sklearn.preprocessing import Binarizer, FunctionTransformer, Normalizer

from dcv.core.arrays import IntArray
from dcv.shortcuts.base import StepRule, StepSolver, Table, free
from dcv.shortcuts.steps import polynomial
from dcv.shortcuts.steps.rowwise_check import check_rowwise, is_elementwise, refusing_on_error


class _Function(StepSolver):
    """A ``FunctionTransformer``, whose function may yet look at other rows than its own."""

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        step, table = self.given.step, self.given.table
        with refusing_on_error("a function"):
            fitted = table.fit(step, train)
            output = table.through(fitted)
            if step.func is not None and not is_elementwise(step.func, step.kw_args):
                check_rowwise(fitted.transform, table.data, output.data)
        return output


RULES = [
    StepRule({Binarizer: free("threshold copy"), Normalizer: free("norm copy")}, StepSolver),
    StepRule(
        {
            FunctionTransformer: free("""accept_sparse check_inverse feature_names_out func
                inv_kw_args inverse_func kw_args validate""")
        },
        _Function,
    ),
    polynomial.RULE,
]
