"""The model card."""

import json

from vocoderlib.config.recipe import Recipe
from vocoderlib.model_io.lineage import Lineage
from vocoderlib.utils.redaction import printable


def _code(text: object) -> str:
    """A name stays text in Markdown."""
    return "`" + printable(str(text)).replace("`", "'").replace("\n", " ") + "`"


def _corpus_lines(lineage: Lineage) -> list[str]:
    return [f"- {_code(name)}" for name in lineage.get("corpora", {})]


def _data_section(lineage: Lineage) -> list[str]:
    if not lineage:
        return []
    lines = ["", "## Training data", "", "Every corpus that these weights have seen:", "", *_corpus_lines(lineage)]
    while lineage := lineage.get("started_from") or {}:
        if corpora := _corpus_lines(lineage):
            lines += ["", f"Training started from {_code(lineage['source'])}, which had seen:", "", *corpora]
        else:
            lines += ["", f"Training started from {_code(lineage['source'])}, whose data is not recorded here."]
    return lines


def model_card(recipe: Recipe, lineage: Lineage, parameters: int, signals: list[str]) -> str:
    """`signals` names the generator's conditioning signals."""
    registry, name = recipe.generator.registration()
    module = registry.origin(name)
    origin = lineage.get("started_from")
    facts = {
        "Preset": recipe.preset,
        "Generator": module and f"{_code(name)}, which needs the Python module {_code(module)} that registers it",
        "Parameters": f"{parameters:,}",
        "Sample rate": recipe.sample_rate,
        "Hop": recipe.hop,
        "Level of the training audio": recipe.normalize,
        "Steps": lineage.get("step"),
        "Corpora": ", ".join(lineage.get("corpora", ())),
        "Started from": origin and _code(origin["source"]),
        "Dataset version": lineage.get("dataset_version"),
    }
    kind = "vocoder" if recipe.takes_mel else "codec"
    lines = ["---", "library_name: vocoderlib", f"tags: [audio, {kind}]", "---", ""]
    lines += [f"# {recipe.preset} at {recipe.sample_rate} Hz", ""]
    lines += [f"- {fact}: {value}" for fact, value in facts.items() if value]
    lines += ["", "```python", "import vocoderlib", "", 'model = vocoderlib.load("this/folder")']
    if not recipe.takes_mel:
        lines += ["codes = model.encode(audio)", "audio = model.decode(codes, len(audio), model.gain(audio))", "```"]
    else:
        arguments = ", ".join(["mel", *(f"{signal}={signal}" for signal in signals)])
        shapes = "(bands, frames), and (channels, frames) for each signal" if signals else "(bands, frames)"
        lines += [f"audio = model({arguments})  # {shapes}", "```", ""]
        lines += ["It takes only this mel; any other gives noise.", ""]
        if recipe.mel.is_scaled:
            lines += ["Give it scaled, as (logarithm - `mean`) / `deviation`.", ""]
        settings = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in recipe.mel.model_dump().items()]
        lines += ["```json", "{", ",\n".join(settings), "}", "```"]
    return "\n".join([*lines, *_data_section(lineage), "", "Exported by vocoderlib."]) + "\n"
