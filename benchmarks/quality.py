"""Presets trained from nothing on `voices` for a fixed time, and scored on LibriTTS speakers that they never heard."""

import argparse
import json
import tempfile
from pathlib import Path

from material import VOCODER, real_speech, timed

from vocoderlib.evaluation.score_table import score_rows
from vocoderlib.utils.text import table_text

CORPORA = {"commonvoice/manifest.json": 0.7, "kathleen": 0.15, "flemishguy": 0.15}


def config(name):
    """For a run named PRESET-MINUTESmin."""
    preset, minutes = name.removesuffix("min").rsplit("-", 1)
    voices = real_speech() / "voices"
    return {
        "workdir": name,
        "sample_rate": 24000,
        "model": {"preset": preset, "mel": {"convention": "hifigan", "bands": 100}},
        "corpora": {
            path.split("/")[0]: {"path": str(voices / path), "weight": weight} for path, weight in CORPORA.items()
        },
        "training": {"max_minutes": float(minutes)},
        "evaluation": {"metrics": []},
    }


def train(folder, name):
    """Gives its steps. A run that the folder holds already is not trained again."""
    if not (folder / name / "model").exists():
        (path := folder / f"{name}.yaml").write_text(json.dumps(config(name)))
        timed(VOCODER, "run", path)
    return json.loads(timed(VOCODER, "status", folder / name, "--json")[1].stdout)["step"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", nargs="*", default=["fast-10min", "fast-v2-10min", "fast-v2-60min"], help="each PRESET-MINUTESmin"
    )
    parser.add_argument("--folder", type=Path, help="keep the runs here")
    options = parser.parse_args()
    libritts = real_speech() / "libritts"
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in options.runs:
            print(f"{name}: {train(folder, name):,} steps", flush=True)
        systems = [*options.runs, libritts / "univnet-c32"]
        _, result = timed(VOCODER, "evaluate", *systems, libritts / "reference", "--json", cwd=folder)
    scores = json.loads(result.stdout)["scores"]
    print(table_text(score_rows([entry | {"model": Path(entry["model"]).name} for entry in scores])))


if __name__ == "__main__":
    main()
