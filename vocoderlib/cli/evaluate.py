"""The command that compares models."""

import json
from typing import Any

from vocoderlib.cli.console import say
from vocoderlib.cli.options import AsJson, AudioDir, Checkpoint, Device, Force, InputOverrides, Report, claim_report
from vocoderlib.errors import ConfigError

_MOST_PLAYED = 100


def evaluate(
    *models_then_corpus: str,
    checkpoint: Checkpoint = None,
    audio_dir: AudioDir = None,
    overrides: InputOverrides = (),
    max_clips: int = 100,
    keep_trained: bool = False,
    device: Device = "auto",
    as_json: AsJson = False,
    report: Report = None,
    force: Force = False,
) -> None:
    """Score models side by side on a corpus, and tell which is better.

    Parameters
    ----------
    models_then_corpus
        One model or more, and last the corpus. A model may be WORKDIR@step, or a folder of another system's audio.
        A work folder as the corpus stands for its held-out clips.
    max_clips
        The most clips to score, per corpus.
    keep_trained
        Also score clips that a model was trained on.
    """
    if len(models_then_corpus) < 2 or max_clips < 1:
        raise ConfigError("Give at least one model, then a corpus; and --max-clips above 0.")
    report_file = claim_report(report, force, models_then_corpus)
    from vocoderlib.config.input_options import parse_input_options
    from vocoderlib.config.metrics import usable_metrics
    from vocoderlib.evaluation.comparison import evaluate as score
    from vocoderlib.evaluation.contenders import by_name, open_contenders
    from vocoderlib.evaluation.selection import clips_at
    from vocoderlib.utils.processes import keep_freed_memory

    keep_freed_memory()
    *locations, corpus = models_then_corpus
    options = parse_input_options(audio_dir, overrides)
    contenders = open_contenders(by_name(locations), checkpoint, device)
    selection = clips_at(corpus, options, max_clips, contenders, keep_trained)
    result = score(contenders.models, selection, usable_metrics(None), played=_MOST_PLAYED if report else 0)
    if as_json:
        print(json.dumps({key: value for key, value in result.items() if key != "listening"}))
    else:
        _say_scores(result)
    if report_file:
        from vocoderlib.reports.evaluation import evaluation_section
        from vocoderlib.reports.page import render_page

        with report_file.open() as file:
            file.write(render_page(f"Scores on {corpus}", evaluation=evaluation_section(result)))


def _say_scores(result: dict[str, Any]) -> None:
    from vocoderlib.evaluation.score_table import score_rows
    from vocoderlib.evaluation.wording import as_paragraphs, verdicts
    from vocoderlib.utils.text import table_text

    say("\n\n".join([table_text(score_rows(result["scores"])), *as_paragraphs(verdicts(result["differences"]))]))
