"""Gives what refitting would give, with fewer fits or none.

Three kinds of knowledge save fits. A ``Family`` answers many splits of an estimator from one pass
over all the rows. A ``Path`` answers many candidates on one split from a few real fits. A
``StepRule`` says what a transformer learns on each split, so that it can come before any family.
Each covers only the parameter values that it lists, is audited against real fits on every run, and
gives way to refits wherever it is unsure.

Each package imports only from those below it:

============  ====================================================================================
``plan``      On the driver: chooses each model's strategy, and holds answers back for the audit
``run``       On a worker: the strategies
``parsing``   On both: takes models apart into steps
``registry``  Finds the family, path or step rule of an estimator
``models``    All that dcv knows of each estimator: its family and its paths
``steps``     The same for each transformer
``base``      What the author of a shortcut provides and is given
``linalg``    Algebra that solvers share: downdates, moments, products, active sets
============  ====================================================================================

To add a family
---------------
1. Write a module in ``models``. This one is complete, for a model that predicts the mean of y::

    from dcv.shortcuts.base import (
        CALL, ELEMENT, TOLERANCE, Answer, Cost, Family, NoShortcut, flag, number_risk, per_block
    )

    class Means:
        def __init__(self, problem):  # the work that all the splits share
            if problem.features.weights is not None:
                raise NoShortcut("sample weights are not covered")
            self.problem, self.y = problem, problem.numbers  # (n_rows, n_outputs)
            self.total = self.y.sum(axis=0)
            self.error = 1e-15 * abs(self.y).sum(axis=0)  # of the total, from rounding

        def block_size(self, n_left_out):  # how many splits to answer at once
            return per_block(n_left_out * self.y.shape[1])

        def answer(self, left_out):  # (n_splits, n_left_out): the rows not trained on
            problem, n_train = self.problem, self.problem.n_trained(left_out)
            means = (self.total - self.y[left_out].sum(axis=1, keepdims=True)) / n_train
            risk = number_risk(problem, means, self.error / n_train, TOLERANCE)
            each = problem.shaped(means.repeat(left_out.shape[1], axis=1), keeps_column=False)
            return [Answer({"predict": each}, risk)] * len(problem.estimators)

    def cost(size):  # rough seconds, to decide whether it pays
        one_pass = size.rows * size.outputs * ELEMENT
        return Cost(refit=CALL + one_pass, setup=one_pass, split=size.left_out * 10 * ELEMENT)

    FAMILY = Family("downdated mean", {MeanRegressor: {"copy": flag}}, Means, cost)

   List every parameter of the estimator with a check from ``base/parameters.py``. The registry
   looks for the name ``FAMILY``. X is ``problem.features.X``.

   Answer each of ``predict``, ``predict_proba`` and ``decision_function`` that the estimator has.
   ``evaluate`` keeps probabilities even if no metric needs them, and refits every split if a
   response that it keeps is missing. A classifier reads y as ``problem.codes``, and computes a
   score for each class and a bound on its rounding error. From those, ``winners`` gives the labels
   and their risk, ``from_likelihoods`` an ``Answer`` that also has probabilities, and
   ``from_log_odds`` one with all three responses.

   A split is refitted unless its risk, the error bound over the error allowed, is below 1. Give a
   risk of NaN to a split that the solver cannot answer, and raise ``NoShortcut`` for data that it
   cannot take. Splits that lose a class are refitted without the solver's help.

   ``Family`` explains the options, such as ``level`` and ``reference`` if the estimator iterates.
   Without ``accepts``, a pipeline with a ``StandardScaler`` is refitted.
   ``models/gaussian_naive_bayes.py`` is a classifier that has it, and so reads its columns through
   ``problem.features.shared``.
2. List the module in ``registry._MODULES``, under the estimator's package.
3. In ``tests/shortcuts/hostile.py``, add the estimator to ``PARAMETERS``, with the values to try.
   In ``tests/shortcuts/models/test_against_refits.py``, add its name to ``ANSWERED``, with the
   least share of hostile splits that it must answer. Start with 1, and run that file with
   ``pytest -k YourEstimator``. It compares the answers with refits, and then fails on the share,
   which it shows. Enter a little less than that. Shares far below 1 are usual.
4. Add it to the table in ``docs/reference/shortcuts.md``.

A broken shortcut falls back to refits, so right results do not show that it ran. Look at ``work``
in the result of ``dcv.evaluate(estimator, X, y, cv="loo", n_jobs=1)``: ``shortcut`` counts the
splits that were answered, and ``note`` names the family or says why it was not used.
``dcv.check_shortcut(estimator, X, y)`` compares an exact shortcut with refits on every split.

To add a path
-------------
1. Subclass ``PathSolver``. It gets a ``Grid``: the candidates' values, a training set, and a
   function that really fits a candidate. It yields each candidate's responses, or ``{}`` for one
   that it is unsure of. For one parameter whose largest value holds the others, subclass
   ``FromLargest``, as ``models/iterations.py`` does. LightGBM's solver in ``models/boosting.py``
   varies three parameters and chooses its fits.
2. Put a ``Path`` in the list ``PATHS`` of the estimator's module, and list that in the registry.
   ``nested`` and the order of the parameters say where a grid may be cut to fill idle slots. A
   path of a looser ``level`` goes before the exact one, and its solver must have an ``audit``.
3. Add the estimator to ``GRIDS`` and ``SAVED`` in ``tests/shortcuts/models/test_paths.py``, and to
   the table in ``docs/reference/shared-work.md``. ``python -m benchmarks.searches`` times a search.

If some values of a parameter merely give the same fit, no path is needed: add a rule to
``models/equivalents.py``. It is audited as a path is, and works together with any path.

The recipe for a step rule is in ``steps``.
"""
