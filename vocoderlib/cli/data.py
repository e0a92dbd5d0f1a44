"""Commands about corpora, configs and the store."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from vocoderlib.cli.console import say
from vocoderlib.cli.options import AsJson, AudioDir, Force, Overrides, Report, claim_report, local
from vocoderlib.cli.startup import import_table_library_meanwhile, keep_pyarrow_from_importing_pandas
from vocoderlib.errors import ConfigError
from vocoderlib.utils.redaction import printable


def check(
    *paths: str,
    audio_dir: AudioDir = None,
    as_json: AsJson = False,
    report: Report = None,
    format: str | None = None,
    remap: tuple[str, ...] = (),
    sample_rate: int | None = None,
    drop: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    min_bandwidth: float | None = None,
    min_snr: float | None = None,
    min_quality: float | None = None,
    exclude: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    quality: Annotated[bool | None, Parameter(negative="--no-quality")] = None,
    keep: Annotated[Path | None, Parameter(validator=local)] = None,
    table: Annotated[Path | None, Parameter(validator=local)] = None,
    overrides: Overrides = (),
    show_all: Annotated[bool, Parameter(name="--all")] = False,
    force: Force = False,
) -> int:
    """Decode every clip of some corpora, and tell what is wrong. Needs no config, and writes only what you ask for.

    Parameters
    ----------
    paths
        Folders, manifests or globs. Each is a corpus.
    format
        Overrides the recognised format.
    remap
        Replace a path prefix, as OLD=NEW.
    sample_rate
        The rate you mean to train at, to be warned of clips below it.
    drop
        Leave out the clips that have these findings, such as noisy duplicate.
    min_bandwidth
        Leave out clips whose content stops below this, in Hz.
    min_snr
        Leave out clips with a lower SNR, in dB.
    min_quality
        Leave out clips with a lower predicted MOS.
    exclude
        Leave out these clips or folders, or those that a text file lists.
    quality
        Predict each clip's MOS, which is slower. Default: with --table, if the `quality` extra is installed.
    keep
        Write a NeMo manifest of the clips that are left.
    table
        Write every clip's measurements and findings, to a .csv or a .parquet file.
    overrides
        A threshold (checks.dc_offset=0.05) or a reading option (channel=0).
    show_all
        List every finding, and not only the first few of each kind.
    """
    keep_pyarrow_from_importing_pandas()
    from vocoderlib.store.decoder_pool import started_pool

    decoders = started_pool()  # they start while the rest is imported, and end with this process at the latest
    from vocoderlib.cli.check_files import claim_outputs, write_outputs
    from vocoderlib.cli.check_output import print_json, print_text
    from vocoderlib.config.data import Checks, Source, corpus_names
    from vocoderlib.config.filters import Filters
    from vocoderlib.config.loading import apply_overrides, validated
    from vocoderlib.prepare.standalone_check import check_corpora
    from vocoderlib.store.quality import can_predict_quality

    if not paths or not all("=" in pair for pair in remap):
        raise ConfigError("Give the path of a corpus, before any --drop or --exclude, and each --remap as OLD=NEW.")
    prefixes = dict(pair.split("=", 1) for pair in remap)
    options = apply_overrides({"audio_dir": audio_dir, "format": format, "remap": prefixes}, overrides)
    if quality is None:
        quality = bool(table) and can_predict_quality()
    checks = validated(Checks, {"quality": quality} | options.pop("checks", {}), "checks")
    flags = {"drop": drop, "min_bandwidth": min_bandwidth, "min_snr": min_snr, "min_quality": min_quality}
    filters = validated(Filters, flags | {"exclude": exclude} | options.pop("audio", {}), "check")
    sources = {
        name: validated(Source, options | {"path": members}, origin=members[0])
        for name, members in corpus_names(paths).items()
    }
    report_file = claim_report(report, force, paths)
    outputs = claim_outputs(keep, table, report, force, list(paths))
    for output in filter(None, outputs):
        output.validate(filters.exclude)

    if not as_json:
        import_table_library_meanwhile()
    result = check_corpora(sources, checks, sample_rate, decoders, filters, with_fields=bool(keep))
    write_outputs(result, outputs, checks, sample_rate)
    if as_json:
        print_json(result)
    else:
        print_text(result, show_all)
    for hint in result.hints:
        print(printable(hint), file=sys.stderr)
    if report_file:
        from vocoderlib.reports.data import data_section
        from vocoderlib.reports.page import render_page

        section = data_section(result.clips, result.findings, result.summary)
        with report_file.open() as file:
            file.write(render_page(f"Check of {', '.join(sources)}", data=section))
    has_rejections = any(corpus.rejected for corpus in result.summary.values())
    return 1 if has_rejections else 0


def init(
    *paths: str,
    output: Annotated[Path, Parameter(name=["--output", "-o"], validator=local)] = Path("vocoder.yaml"),
    from_nemo: bool = False,
    keep_nemo_mix: bool = False,
    from_tts: Annotated[Path | None, Parameter(validator=local)] = None,
    stats: Annotated[Path | None, Parameter(validator=local)] = None,
    force: Force = False,
) -> None:
    """Write a commented config, from some corpora, a TTS system's config, or a NeMo config.

    Parameters
    ----------
    paths
        Corpora. With --from-nemo: NeMo's YAML file, its command-line overrides, or both.
    output
        The config to write. An existing one is replaced only with --force.
    from_nemo
        Convert from NeMo.
    keep_nemo_mix
        Write the shares that NeMo really drew, and not those that its weights suggest.
    from_tts
        A config of Coqui, ESPnet or ParallelWaveGAN, whose mel the vocoder is to take.
    stats
        That system's file of statistics, where its config does not lead to it.
    """
    keep_pyarrow_from_importing_pandas()
    from vocoderlib.cli.init_corpora import config_from_corpora
    from vocoderlib.cli.init_nemo import config_from_nemo
    from vocoderlib.mels.systems import read_tts_mel
    from vocoderlib.outputs.single_file import OutputFile

    if not paths and not from_tts:
        raise ConfigError("Give the path of a corpus.")
    if from_tts and from_nemo:
        raise ConfigError("Give only one of --from-tts and --from-nemo.")
    if stats and not from_tts:
        raise ConfigError("--stats goes with --from-tts CONFIG.")
    locations = [*paths, *(str(path) for path in (from_tts, stats) if path)]
    if output.exists() and not force:
        raise ConfigError(f"{output} exists. Choose another with -o, or give --force.")
    config_file = OutputFile(output, "config", locations, force, lambda location: None, "Choose another with -o")
    if from_nemo:
        text = config_from_nemo(paths, output, keep_nemo_mix)
    else:
        text = config_from_corpora(paths, output, read_tts_mel(from_tts, stats) if from_tts else None)
    with config_file.open() as file:
        file.write(text.encode())
    say(f"Wrote {output}. Next: {'' if paths else 'name your corpus in it, then '}vocoder run {output}")


def compact(workdir: Path, /) -> None:
    """Drop from a work folder's store the audio that no manifest names any longer."""
    keep_pyarrow_from_importing_pandas()
    from vocoderlib.store.compaction import compact as compact_store
    from vocoderlib.utils.text import size_text
    from vocoderlib.workdir import Workdir

    freed_bytes = compact_store(Workdir(workdir))
    say(f"Freed {size_text(freed_bytes)}.")


COMMANDS: list[Callable[..., int | None]] = [check, init, compact]
