"""The flows, and the tasks that each one runs."""

from vocoderlib.data.preparation import run_preparation
from vocoderlib.flows.running import Run, stages_flow
from vocoderlib.tasks import outcomes
from vocoderlib.tasks.outcomes import Outcome
from vocoderlib.tasks.preparation import decode_all, ingest, plan_shards, report, split, validate, weigh
from vocoderlib.tasks.training import evaluate, export, publish, restore_model, train_with_retries
from vocoderlib.workdir import Workdir


def _prepare(run: Run) -> Outcome:
    run_preparation(
        ingest=lambda: ingest(run.workdir),
        decode=lambda: decode_all(run.workdir, plan_shards(run.workdir)),
        validate=lambda: validate(run.workdir),
        split=lambda: split(run.workdir),
        weigh=lambda: weigh(run.workdir, run.trains),
    )
    report(run.workdir)
    return outcomes.prepared(Workdir(run.workdir))


def _train(run: Run) -> Outcome:
    restore_model(run.workdir)
    outcome = outcomes.instead_of_training(Workdir(run.workdir))
    if not outcome:
        train_with_retries(run.workdir)
        outcome = export(run.workdir)
    publish(run.workdir, run.force)
    evaluate(run.workdir)
    return outcome


def _train_alone(run: Run) -> Outcome:
    report(run.workdir)
    return _train(run)


def _pipeline(run: Run) -> Outcome:
    _prepare(run)
    return _train(run)


prepare = stages_flow("prepare", "Validate, store, split and weigh the corpora.", _prepare, trains=False)
train = stages_flow("train", "Train on the prepared dataset, export and score.", _train_alone, prepares=False)
pipeline = stages_flow("pipeline", "Prepare, then train.", _pipeline)
