"""Damages real clips in seeded ways, and prints the recall and the false alarms of `vocoder check` for each finding.

The voices are ones that the speech detector was not trained on: every third speaker of Common Voice, LJ Speech,
LibriTTS and a Flemish voice, and four speakers of FSDD for two takes of the same words.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import damage
import numpy as np
import soundfile as sf
import soxr
from material import VOCODER, real_speech, timed
from scipy import signal

LEAST_RECALL = 0.9
MOST_FALSE_ALARMS = 0.05
DAMAGE = {
    "noisy": {
        "steady noise, 0 to 10 dB": damage.in_noise(damage.steady, 0, 10),
        "steady noise, 10 dB": damage.in_noise(damage.steady, 10, 10),
        "clatter, 0 to 10 dB": damage.in_noise(damage.clattering, 0, 10),
        "clatter, 10 dB": damage.in_noise(damage.clattering, 10, 10),
    },
    "no_speech": {
        "steady noise": damage.replaced_by(damage.steady),
        "clatter": damage.replaced_by(damage.clattering),
        "a melody": damage.replaced_by(damage.melody),
    },
    "clipped": {
        "turned down": damage.clipped_and_turned_down,
        "resampled": damage.clipped_and_resampled,
        "lossily encoded": damage.clipped_and_encoded,
    },
    "narrow_band": {
        "upsampled": damage.upsampled,
        "a cliff with noise above": damage.cliff_with_noise_above,
        "a cliff, lossily encoded": damage.cliff_and_encoded,
    },
    "duplicate": {
        "another gain": damage.at_another_gain,
        "another rate": damage.at_another_rate,
        "lossily encoded": damage.lossy,
        "padded with silence": damage.padded,
    },
}


def common_voice():
    folder = real_speech() / "voices/commonvoice"
    return folder, [json.loads(line) for line in (folder / "manifest.json").read_text().splitlines()]


def reaches(audio, rate):
    """HiFiTTS-2's bandwidth, computed apart from ours."""
    frequencies, power = signal.welch(audio, rate, nperseg=1024)
    return frequencies[power > power.max() / 1e5][-1]


def has_quiet_pauses(audio, rate):
    """Whether its quietest tenth lies 20 dB below its mean, by a measure that owes nothing to ours."""
    size = rate // 25
    energies = audio[: len(audio) // size * size].reshape(-1, size).var(axis=1)
    return np.quantile(energies[energies > 0], 0.1) < energies.mean() / 100


def wide_band_clips():
    """At 22, 24 and 48 kHz. Some of the home recordings are noisy or clipped already."""
    folder, rows = common_voice()
    paths = [folder / row["audio_filepath"] for row in rows if int(row["speaker"][2:]) % 3 == 0]
    paths += sorted(real_speech().glob("voices/flemishguy/**/*.flac"))[::5]
    paths += sorted([*real_speech().glob("ljspeech/wavs/*"), *real_speech().glob("libritts/reference/*")])
    clips = []
    for number, path in enumerate(paths):
        audio, rate = sf.read(path)
        new_rate = min((22050, 24000, 48000)[number % 3], rate)
        if reaches(audio, rate) >= min(0.45 * new_rate, 15000):
            clips.append((soxr.resample(audio, rate, new_rate), new_rate))
    return clips


def clips_in(folder):
    sounds = (sf.read(path, always_2d=True) for path in sorted(folder.rglob("*")) if path.is_file())
    return [(audio.mean(axis=1), rate) for audio, rate in sounds]


def takes():
    """Each speaker's five takes of each digit, and of the digits from 0 to 9 in a row."""
    words = []
    for speaker in ("jackson", "lucas", "nicolas", "yweweler"):
        for take in range(5):
            digits = [sf.read(real_speech() / f"fsdd/{speaker}/{digit}_{speaker}_{take}.wav")[0] for digit in range(10)]
            words += [*digits, np.concatenate(digits)]
    return [damage.lossless(audio, 8000) for audio in words]


def found_in(files, earlier=()):
    """How many of these files have each finding, when `earlier` are listed before them."""
    with tempfile.TemporaryDirectory() as folder:
        for prefix, group in (("a", earlier), ("b", files)):
            for number, file in enumerate(group):
                Path(folder, f"{prefix}{number:05d}.{file.suffix}").write_bytes(file.content)
        findings = json.loads(timed(VOCODER, "check", folder, "--json", check_status=False)[1].stdout)["findings"]
    return Counter(finding["code"] for finding in findings if Path(finding["path"]).name.startswith("b"))


def with_recordings(noises, music):
    kinds = {code: dict(own) for code, own in DAMAGE.items()}
    for name, folder in (("recorded noise", noises), ("recorded music", music)):
        if folder:
            source = damage.recorded(sorted(path for path in folder.rglob("*") if path.is_file()))
            kinds["noisy"][f"{name}, 0 to 10 dB"] = damage.in_noise(source, 0, 10)
            kinds["no_speech"][name] = damage.replaced_by(source)
    return kinds


def score(clips, kinds, count, chance):
    """Prints each kind of damage, and then each code. Gives whether all the codes meet their marks."""
    recalls = defaultdict(list)
    for code, own in kinds.items():
        for name, make in own.items():
            chosen = [clips[place] for place in chance.permutation(len(clips))[:count]]
            originals = [damage.lossless(*clip) for clip in chosen] if code == "duplicate" else []
            recalls[code].append(found_in([make(*clip, chance) for clip in chosen], originals)[code] / len(chosen))
            print(f"{code:12} {name:32} recall {recalls[code][-1]:6.1%}", flush=True)

    alarms = defaultdict(float)
    # A clip with a high floor of noise may be noisy in truth, so it cannot count as a false alarm of that code.
    for name, files, counted in (
        ("untouched clips", [damage.lossless(*clip) for clip in clips], set(kinds) - {"noisy"}),
        ("those with quiet pauses", [damage.lossless(*clip) for clip in clips if has_quiet_pauses(*clip)], kinds),
        ("takes of the same words", takes(), kinds),
    ):
        found = found_in(files)
        print(f"{name} ({len(files)}): " + ", ".join(f"{code} {found[code] / len(files):.1%}" for code in kinds))
        for code in counted:
            alarms[code] = max(alarms[code], found[code] / len(files))

    print(f"\n{'finding':12} {'recall':>7} {'false alarms':>13}")
    for code in kinds:
        print(f"{code:12} {np.mean(recalls[code]):7.1%} {alarms[code]:13.1%}")
    return all(np.mean(recalls[code]) >= LEAST_RECALL and alarms[code] <= MOST_FALSE_ALARMS for code in kinds)


def damage_a_fifth(output, chance):
    """A copy of the Common Voice clips, in whose manifest each row says what was done to it."""
    folder, rows = common_voice()
    output.mkdir(parents=True)
    chosen = chance.permutation(len(rows))[: len(rows) // 5]
    for row in rows:
        row["audio_filepath"] = str(folder / row["audio_filepath"])
    for number, place in enumerate(chosen):
        code = list(DAMAGE)[number % len(DAMAGE)]
        make = chance.choice(list(DAMAGE[code].values()))
        file = make(*sf.read(rows[place]["audio_filepath"]), chance)
        (output / f"{number:03d}.{file.suffix}").write_bytes(file.content)
        damaged = rows[place] | {"audio_filepath": f"{number:03d}.{file.suffix}", "damage": code}
        if code == "duplicate":
            rows.append(damaged)
        else:
            rows[place] = damaged
    (output / "manifest.json").write_text("".join(json.dumps(row) + "\n" for row in rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=200, help="for each kind of damage")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--voices", type=Path, help="use the clean, full-band speech in this folder")
    parser.add_argument("--noises", type=Path, help="also try the sounds in this folder")
    parser.add_argument("--music", type=Path, help="also try the music in this folder")
    parser.add_argument("--a-fifth", type=Path, metavar="FOLDER", help="only write a corpus with a fifth damaged")
    options = parser.parse_args()
    chance = np.random.default_rng(options.seed)
    if options.a_fifth:
        damage_a_fifth(options.a_fifth, chance)
        return
    clips = clips_in(options.voices) if options.voices else wide_band_clips()
    if not score(clips, with_recordings(options.noises, options.music), options.clips, chance):
        sys.exit(f"A finding is under {LEAST_RECALL:.0%} recall, or over {MOST_FALSE_ALARMS:.0%} false alarms.")


if __name__ == "__main__":
    main()
