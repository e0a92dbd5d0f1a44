"""How often `mel-check` recovers a mel that is drawn at random, and how long the command takes."""

import argparse
import json
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile as sf
from material import VOCODER, real_speech, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_mels import disagreement, draw


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    outcomes, seconds, errors = Counter(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        audio, mel = Path(scratch, "a.wav"), Path(scratch, "a.npy")
        for seed in range(options.first_seed, options.first_seed + options.count):
            definition, first, second = draw(np.random.default_rng(seed), real_speech())
            sf.write(audio, first, definition.rate, "FLOAT")
            np.save(mel, definition.mel(first))
            taken, result = timed(VOCODER, "mel-check", audio, mel, "--json", check_status=False)
            seconds.append(taken)
            outcome = "no match"
            if config := json.loads(result.stdout)["config"]:
                is_same_rate = config["sample_rate"] == definition.rate
                errors.append(disagreement(config, second, definition.mel(second)) if is_same_rate else np.inf)
                outcome = "recovered" if errors[-1] <= 0.01 else "wrong"
            outcomes[outcome] += 1
            if outcome != "recovered":
                print(f"seed {seed}: {outcome}", flush=True)
    print(dict(outcomes))
    print(f"A second clip differs by {np.median(errors):.5%} of its deviation, and by {max(errors):.3%} at most.")
    print(f"The command takes {np.median(seconds):.1f} s, and {max(seconds):.1f} s at most.")


if __name__ == "__main__":
    main()
