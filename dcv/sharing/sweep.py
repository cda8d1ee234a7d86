"""A grid over one parameter of one step, answered from the fit of its largest value."""

import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dcv.core.rows import dense
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job, Outputs
from dcv.fitting.refit import methods_to_call
from dcv.fitting.workload import WorkerState
from dcv.sharing.chains import Chain, grouped
from dcv.sharing.families import FAMILIES
from dcv.sharing.families.family import Lead, Responses
from dcv.sharing.stage import Fit, Rows, Stage, snapshot
from dcv.sharing.steps import params_of, steps_of

Answers = dict[Rows, Responses]

# For each grid that this process has checked against a separate fit, whether it passed.
_verdicts: WeakKeyDictionary[WorkerState, dict[Hashable, bool]] = WeakKeyDictionary()


class Mismatch(Exception):
    """A derived member differs from its fit, so no member of this grid is to be trusted."""


@dataclass(frozen=True, eq=False)
class Site:
    """One split of one job."""

    state: WorkerState
    job: Job
    fold: Fold

    def step(self, chain: Chain, stage: Stage) -> Any:
        """The chain's next step as the user gave it, to look at and never to fit."""
        return steps_of(self.state.models[chain.model].estimator)[stage.depth]

    def params(self, chain: Chain, stage: Stage) -> dict[str, Any]:
        return params_of(self.state.models[chain.model], stage.depth).for_rows(self.fold.train)

    def fit(self, chain: Chain, stage: Stage) -> Fit:
        """The chain's next step, seeded as in a separate fit of its model, and fitted."""
        steps = steps_of(self.fold.fresh(self.state, chain.model))
        is_final = stage.depth + 1 == len(steps)
        return stage.fit(steps[stage.depth], self.params(chain, stage), is_final)


@dataclass(frozen=True, eq=False)
class Member:
    """What the step answers at one value of the parameter, and the chains that have that value."""

    chains: list[Chain]
    answers: Answers
    classes: Any
    is_fitted: bool

    def stand_in(self) -> Any:
        """A final step whose methods take the name of some rows."""
        methods = {
            method: lambda rows, method=method: self.answers[rows][method]
            for responses in self.answers.values()
            for method in responses
        }
        return SimpleNamespace(classes_=self.classes, **methods)

    def following(self, stage: Stage) -> Stage:
        """The stage after a transformer."""
        kept = {rows: snapshot(*responses.values()) for rows, responses in self.answers.items()}
        return Stage(lambda rows: kept[rows](), stage.y, (*stage.steps, None))


class Sweep:
    """The chains of one kin at one stage."""

    def __init__(self, site: Site, kin: list[Chain], stage: Stage) -> None:
        self._site, self._stage, self._first = site, stage, kin[0]
        self._kind = type(site.step(kin[0], stage))
        self._family = FAMILIES[self._kind]
        self._verdicts = _verdicts.setdefault(site.state, {})
        self._key = kin[0].links[stage.depth].kin
        self._by_value = {self._value(same[0]): same for same in grouped(kin, self._value)}

    def members(self) -> Iterator[Member]:
        """The members that need no fit of their own, and those that were fitted on the way.

        An exception at any point voids them all. The largest comes last, and checks the others:
        derived like them, it has to equal its fit. Once in each process, so has the smallest.
        """
        X, y = self._stage.X("fit"), self._stage.y()
        values = self._values_covered(X, y)
        if len(values) < 2 or self._verdicts.get(self._key) is False:
            return
        fit = self._fit(values[-1])
        questions = self._questions(fit.estimator)
        fitted = self._asked(fit, questions)
        weights = self._site.params(self._first, self._stage).get("sample_weight")
        family = self._family(Lead(fit.estimator, X, y, weights, fit.output), values)
        streams = [family.responses(self._stage.X(r), methods) for r, methods in questions.items()]
        classes = getattr(fit.estimator, "classes_", None)
        for value, *found in zip(values, *streams, strict=True):
            answers = _complete(questions, found)
            if value == values[-1]:
                self._check(answers, fitted)
                yield Member(self._by_value[value], fitted, classes, is_fitted=True)
            elif answers is not None:
                if self._key not in self._verdicts:
                    self._check(answers, self._asked(self._fit(value), questions))
                    self._verdicts.setdefault(self._key, True)
                yield Member(self._by_value[value], answers, classes, is_fitted=False)

    def _value(self, chain: Chain) -> Any:
        return getattr(self._site.step(chain, self._stage), self._family.parameter)

    def _values_covered(self, X: Any, y: Any) -> list[Any]:
        return sorted(
            value
            for value, chains in self._by_value.items()
            if self._family.covers(self._site.step(chains[0], self._stage), X, y)
        )

    def _fit(self, value: Any) -> Fit:
        return self._site.fit(self._by_value[value][0], self._stage)

    def _questions(self, fitted: Any) -> dict[Rows, list[str]]:
        """The methods that will be called on each set of rows."""
        state, outputs = self._site.state, self._site.job.outputs
        wanted: dict[Rows, Outputs] = {
            "test": Outputs(responses=outputs.responses, scores=outputs.scores),
            "train": Outputs(scores=outputs.train_scores),
            "new": Outputs(responses=outputs.new),
        }
        wanted = {rows: what for rows, what in wanted.items() if what.responses or what.scores}
        if self._family.transforms:
            return {"fit": ["fit_transform"], **{rows: ["transform"] for rows in wanted}}
        model = self._first.model
        return {rows: methods_to_call(state, model, wanted[rows], fitted) for rows in wanted}

    def _asked(self, fit: Fit, questions: dict[Rows, list[str]]) -> Answers:
        def ask(rows: Rows, method: str) -> Any:
            if rows == "fit":
                return fit.output
            return getattr(fit.estimator, method)(self._stage.X(rows))

        return {rows: {m: ask(rows, m) for m in methods} for rows, methods in questions.items()}

    def _check(self, derived: Answers | None, fitted: Answers) -> None:
        if derived is None or all(
            _agree(response, fitted[rows][method], self._scale(method))
            for rows, responses in derived.items()
            for method, response in responses.items()
        ):
            return
        self._verdicts[self._key] = False
        warnings.warn(
            f"One {self._kind.__name__} fit shared across {self._family.parameter} did not give "
            "what separate fits give, so the models are fitted separately, which takes longer. "
            'Pass shortcuts="off" to do so from the start.',
            RuntimeWarning,
            stacklevel=1,
        )
        raise Mismatch

    def _scale(self, method: str) -> float:
        """How large responses can be, which a few test rows may not show."""
        if method != "predict" or self._site.fold.target.has_classes:
            return float(method in ("predict_proba", "decision_function"))
        return float(np.abs(dense(self._stage.y()).astype(float)).max())


def _complete(questions: dict[Rows, list[str]], found: list[Responses]) -> Answers | None:
    """The answers to all the questions, or None if one is missing."""
    pairs = list(zip(questions.items(), found, strict=True))
    if any(method not in responses for (_, methods), responses in pairs for method in methods):
        return None
    return {rows: {m: responses[m] for m in methods} for (rows, methods), responses in pairs}


def _agree(derived: Any, fitted: Any, scale: float) -> bool:
    derived, fitted = np.asarray(derived), np.asarray(fitted)
    if (derived.shape, derived.dtype) != (fitted.shape, fitted.dtype):
        return False
    if fitted.dtype.kind != "f":
        return bool(np.array_equal(derived, fitted))
    tolerance = max(1e-8, 100 * float(np.finfo(fitted.dtype).eps))
    return bool(np.abs(derived - fitted).max() <= tolerance * max(scale, np.abs(fitted).max()))
