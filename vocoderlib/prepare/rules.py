"""The table of rules: each finding that a decoded clip can have, with its test, its message and its remedy.

To add a finding, add a row to RULES and a line to docs/data.md. To let users drop a warning, add its code to DROPPABLE
in config/filters.py. A row that cannot be read and a file that cannot be decoded have no measurements to test, so
`corpora` and `audio` reject those themselves.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from vocoderlib.prepare.rule import Clips, Rule, Worst
from vocoderlib.utils.columns import Mask, labelled

# 16 kHz audio is too narrow for a model at 22 or 24 kHz, and an MP3's 16 kHz of content is enough for one at 48.
_NARROW_SHARE = 0.6
_NARROW_SHARE_AT_LOW_RATES = 0.75
_NARROW_HERTZ_AT_LOW_RATES = 9000


def _differs_from_manifest(clips: Clips) -> Mask:
    tolerance = np.maximum(clips.checks.duration_tolerance, 0.01 * clips["seconds"])
    return np.asarray(abs(clips["seconds"] - clips["duration"]) > tolerance + 1e-9)


def _is_narrow_band(clips: Clips) -> Mask:
    rate = clips["source_rate"]
    if clips.sample_rate:
        rate = np.minimum(rate, clips.sample_rate)
    nyquist: NDArray[np.float64] = rate / 2
    if clips.checks.bandwidth_share is not None:
        return clips["bandwidth"] < clips.checks.bandwidth_share * nyquist
    at_low_rates = np.minimum(_NARROW_SHARE_AT_LOW_RATES * nyquist, _NARROW_HERTZ_AT_LOW_RATES)
    return clips["bandwidth"] < np.maximum(_NARROW_SHARE * nyquist, at_low_rates)


def _is_clipped(clips: Clips) -> Mask:
    return (clips["clipped_run"] >= clips.checks.clipped_run) | (clips["clipped_share"] > clips.checks.clipped_share)


def _how_clipped(clips: Clips, row: int) -> str:
    if clips["clipped_run"][row] >= clips.checks.clipped_run:
        return f"it is clipped, for up to {clips['clipped_run'][row]} samples in a row"
    return f"it was clipped: {clips['clipped_share'][row]:.1%} of its samples are piled up near its peak"


def _has_no_speech(clips: Clips) -> Mask:
    outside_pauses = 1 - clips["pause_seconds"] / clips["seconds"]
    return np.asarray(clips["speech_share"] < clips.checks.speech_share * outside_pauses)


def _is_duplicate(clips: Clips) -> Mask:
    """A clip in the user's `val` or `log` is never dropped for a copy in `path`. The split leaves out that copy."""
    is_spared = clips.drops("duplicate") & ~labelled(clips.table, "role", "train")
    return np.asarray((clips.original != np.arange(len(clips.table))) & ~is_spared)


def _copy_of(clips: Clips, row: int) -> str:
    original = clips.original[row]
    relation = "has the same samples as" if clips["content"][row] == clips["content"][original] else "is a copy of"
    better = "that is lossless" if clips["lossy"][row] and not clips["lossy"][original] else "that has a wider band"
    which = "listed earlier" if original < row else better
    return f"it {relation} a clip {which}, in {clips.table['path'][original].as_py()}"


def _is_below(measurement: str) -> Callable[[Clips], Mask]:
    return lambda clips: clips[measurement] < clips.least(f"min_{measurement}")


def _is_too_short(clips: Clips) -> Mask:
    """With a sample of slack, as resampling rounds the length."""
    seconds: NDArray[np.float64] = (clips["samples"] + 1) / clips.config.sample_rate
    return seconds < clips.config.audio.min_duration


def _is_too_long(clips: Clips) -> Mask:
    seconds: NDArray[np.float64] = (clips["samples"] - 1) / clips.config.sample_rate
    audio = clips.config.audio
    return seconds > (audio.max_duration if audio.max_duration and not audio.split_long else np.inf)


def _is_shorter_than_segment(clips: Clips) -> Mask:
    fewest = 1 if clips.config.audio.pad_short_clips else clips.config.model.segment_samples
    return clips["samples"] < fewest


def _lasts(clips: Clips, row: int) -> str:
    """The length is that of the part that would be trained on."""
    return f"it lasts {clips['samples'][row] / clips.config.sample_rate:.2f} s"


def _segment_seconds(clips: Clips) -> float:
    return clips.config.model.segment_samples / clips.config.sample_rate


# Rules apply in this order. The first error or filter that a clip meets is its only finding.
RULES = [
    Rule(
        "excluded",
        "filtered",
        test=lambda clips: clips["excluded"],
        message="`exclude` names it",
        remedy="Take it out of `exclude` to keep it",
    ),
    Rule(
        "length_mismatch",
        "error",
        test=_differs_from_manifest,
        message=lambda clips, row: (
            f"the manifest says {clips['duration'][row]:.3f} s, and the audio lasts {clips['seconds'][row]:.3f} s"
        ),
        remedy="Mend the duration, or give an offset if this is a segment",
        play=Worst("seconds", where="end"),
    ),
    Rule(
        "unscaled",
        "error",
        test=lambda clips: clips["peak"] > clips.checks.reject_peak,
        message=lambda clips, row: f"its peak is {clips['peak'][row]:.4g}, where full scale is 1",
        remedy="Divide it by 32768, or save it as integers",
        play=Worst("peak"),
    ),
    Rule(
        "silent",
        "error",
        test=lambda clips: clips["swing"] <= clips.checks.silent_peak,
        message="it is silent throughout",
        remedy="Replace it, or remove it",
    ),
    Rule(
        "high_peak",
        "warning",
        test=lambda clips: clips["peak"] > clips.checks.warn_peak,
        message=lambda clips, row: f"its peak is {clips['peak'][row]:.3g}, where full scale is 1",
        remedy="Scale it down, or remove it if the peak is a click",
        play=Worst("peak", where="peaks"),
    ),
    Rule(
        "clipped",
        "warning",
        test=_is_clipped,
        message=_how_clipped,
        remedy="Use an unclipped copy, or remove it if you can hear the distortion",
        play=Worst("clipped_share", where="peaks"),
    ),
    Rule(
        "dc_offset",
        "warning",
        test=lambda clips: abs(clips["mean"]) > clips.checks.dc_offset,
        message=lambda clips, row: f"its mean is {clips['mean'][row]:.3f}, not 0",
        remedy="Subtract the mean, or high-pass filter it at 20 Hz",
        play=Worst("mean"),
    ),
    Rule(
        "mostly_silent",
        "warning",
        test=lambda clips: clips["silent_share"] > clips.checks.silent_share,
        message=lambda clips, row: f"{clips['silent_share'][row]:.0%} of it is silence",
        remedy="See that it is not a click in silence. Long pauses do no harm, as few segments are drawn from them",
        play=Worst("silent_share"),
    ),
    Rule(
        "opposite_phase",
        "warning",
        test=lambda clips: clips["cancelled"],
        message="its channels cancel, so the loudest was taken",
        remedy="Set `channel` to choose one yourself",
        play=Worst("peak"),
    ),
    Rule(
        "low_sample_rate",
        "warning",
        test=lambda clips: clips["source_rate"] < (clips.sample_rate or 0),
        message=lambda clips, row: (
            f"it is upsampled from {clips['source_rate'][row]} Hz, "
            f"so it holds nothing above {clips['source_rate'][row] // 2} Hz"
        ),
        remedy="Use a copy at a higher rate, or lower `sample_rate`",
    ),
    Rule(
        "narrow_band",
        "warning",
        test=_is_narrow_band,
        message=lambda clips, row: (
            f"it is sampled at {clips['source_rate'][row]} Hz, "
            f"but holds nothing above about {clips['bandwidth'][row] / 1000:.1f} kHz"
        ),
        remedy="Use a full-band copy, or lower `sample_rate` if most clips are like it",
        play=Worst("bandwidth", smallest=True),
    ),
    Rule(
        "no_speech",
        "warning",
        test=_has_no_speech,
        message="it holds noise or music, and no speech",
        remedy="Drop `no_speech`, unless the model is meant for such sounds",
        play=Worst("level"),
    ),
    Rule(
        "noisy",
        "warning",
        test=lambda clips: (clips["snr"] < clips.checks.noisy_snr) & ~_has_no_speech(clips),
        message=lambda clips, row: f"its speech is only about {clips['snr'][row]:.0f} dB above its noise",
        remedy="Use a cleaner copy, or drop `noisy`",
        play=Worst("snr", smallest=True),
    ),
    Rule(
        "bad_mel",
        "error",
        test=lambda clips: np.asarray(clips.table["mel_fault"].is_valid()),
        message=lambda clips, row: str(clips.table["mel_fault"][row].as_py()),
        remedy="Remove the clip if its mel cannot be mended",
        needs="model",
    ),
    Rule(
        "too_short",
        "filtered",
        test=_is_too_short,
        message=lambda clips, row: f"{_lasts(clips, row)}, under min_duration",
        remedy="Lower `audio.min_duration`",
        needs="model",
    ),
    Rule(
        "too_long",
        "filtered",
        test=_is_too_long,
        message=lambda clips, row: f"{_lasts(clips, row)}, over max_duration",
        remedy="Raise `audio.max_duration`, or set `audio.split_long: true`",
        needs="model",
    ),
    Rule(
        "shorter_than_segment",
        "filtered",
        test=_is_shorter_than_segment,
        message=lambda clips, row: f"{_lasts(clips, row)}, and a training segment {_segment_seconds(clips):.2f} s",
        remedy="Set `audio.pad_short_clips: true`, or lower `model.segment_samples`",
        needs="model",
    ),
    Rule(
        "low_bandwidth",
        "filtered",
        test=_is_below("bandwidth"),
        message=lambda clips, row: f"its content stops at about {clips['bandwidth'][row]:.0f} Hz, under min_bandwidth",
        remedy="Lower `min_bandwidth`",
        play=Worst("bandwidth", smallest=True),
    ),
    Rule(
        "low_snr",
        "filtered",
        test=_is_below("snr"),
        message=lambda clips, row: f"its SNR is about {clips['snr'][row]:.1f} dB, under min_snr",
        remedy="Lower `min_snr`",
        play=Worst("snr", smallest=True),
    ),
    Rule(
        "low_quality",
        "filtered",
        test=_is_below("quality"),
        message=lambda clips, row: f"its predicted MOS is {clips['quality'][row]:.2f}, under min_quality",
        remedy="Lower `min_quality`",
        play=Worst("quality", smallest=True),
    ),
    # After every other filter, so that of each set of copies one is kept.
    Rule("duplicate", "warning", test=_is_duplicate, message=_copy_of, remedy="Remove one of the two"),
    Rule(
        "train_val_overlap",
        "warning",
        test=None,
        message="its audio is held out elsewhere, so it is not trained on",
        remedy="List each recording once, in `path`, `val` or `log`",
        needs="split",
    ),
    Rule(
        "partly_held_out",
        "warning",
        test=None,
        message="it contains audio that is held out elsewhere, so only the rest of it is trained on",
        remedy="List each recording once, whole or as segments, to train on all that is not held out",
        needs="split",
    ),
    Rule(
        "shared_recording",
        "warning",
        test=None,
        message="it is trained on, and other parts of its recording are held out, which flatters the scores",
        remedy="Give `val` whole recordings",
        needs="split",
    ),
    Rule(
        "follows_held_out",
        "warning",
        test=None,
        message="a `val` or `log` of yours holds its recording or speaker, so it is held out too",
        remedy="Give `val` and `log` recordings and speakers that you do not mean to train on",
        needs="split",
    ),
    Rule(
        "already_trained",
        "warning",
        test=None,
        message="it is held out, but the model has been trained on some of its audio, so it is not scored",
        remedy="Hold out clips that are new to it, or set another `workdir`",
        needs="split",
    ),
]


def rule_for(code: str) -> Rule:
    return next(rule for rule in RULES if rule.code == code)
