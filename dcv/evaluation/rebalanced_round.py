"""Fits the rebalanced round within a run of ``evaluate``, if one of its metrics needs that.

``core.rebalancing`` says why a ranking metric needs the round. Usually it follows the main round,
on the splits whose fits succeeded. But a race or a pruner reads the main metric while the run goes
on, so then the rebalanced round comes first, and the main round follows on the splits that it ran.
"""

from dataclasses import replace

from dcv.core.remote import RemoteRows
from dcv.engine.run import Round, Run
from dcv.results.contents import ResultContents
from dcv.results.rebalancing import keep_rebalanced, lacking, needs_rebalancing, rebalanced_round


class RoundPair:
    """A run's main round and its rebalanced round, if any.

    The caller submits ``first``, calls ``submit_second`` when that has ended, and ``finish`` last.
    """

    def __init__(self, run: Run, main: Round, contents: ResultContents, may_stop: bool) -> None:
        """``may_stop`` says that a race or a pruner may stop a model because of its main metric."""
        self._run, self._main = run, main
        self._contents = replace(contents, records=main.by_name)
        self._rebalanced: Round | None = None
        if may_stop and needs_rebalancing(contents, contents.metrics[0]):
            self._rebalanced = rebalanced_round(contents, main.models, main.on_error)
        self.first = self._rebalanced or main

    def submit_second(self) -> None:
        if self.first is self._main:
            self._submit_rebalanced()
        else:
            self._submit_main()

    def finish(self) -> None:
        """Attach the rebalanced round's records to those of the main round."""
        if self._rebalanced is not None:
            keep_rebalanced(self._rebalanced, self._contents)

    def _submit_main(self) -> None:
        for record, raced in zip(self._main.records, self.first.records, strict=True):
            record.race, record.is_dropped = raced.race, raced.is_dropped
        self._run.submit_where(self._main, [record.is_run for record in self.first.records])

    def _submit_rebalanced(self) -> None:
        contents, X = self._contents, self._run.workload.data.X
        if not any(needs_rebalancing(contents, metric) for metric in contents.metrics):
            return
        # No worker could hold such an X for a refit, and the error would cost the main round too.
        if (names := lacking(contents)) and not (isinstance(X, RemoteRows) and X.too_large()):
            models = [model for model in self._main.models if model.name in names]
            self._rebalanced = rebalanced_round(contents, models, self._main.on_error)
            self._run.submit_where(self._rebalanced, [contents.records[n].done for n in names])
