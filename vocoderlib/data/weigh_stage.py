"""The stage that shows the corpora's shares, and writes them for NeMo."""

import io
from typing import Any

from ruamel.yaml import YAML

from vocoderlib.data.shares import planned_shares, share_rows, steps_per_epoch
from vocoderlib.prepare.manifests import manifest_path
from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.utils.text import show_table
from vocoderlib.workdir import SPLITS, Workdir


def weigh(workdir: Workdir) -> dict[str, float]:
    """Show the shares, and write the `ds_meta` blocks that give the same ones in NeMo."""
    config = workdir.config()
    dataset = workdir.prepared_dataset()
    shares = planned_shares(config, dataset)
    show_table("Shares", share_rows(config, dataset))
    for_nemo = _ds_meta(workdir, dataset, shares)
    for_nemo["weighted_sampling_steps_per_epoch"] = steps_per_epoch(config, dataset)
    text = io.BytesIO()
    YAML().dump(for_nemo, text)
    with workdir.create_writer(workdir.manifests) as writer:
        writer.write_bytes(workdir.nemo_meta_file.name, text.getvalue())
    return shares


def _ds_meta(workdir: Workdir, dataset: DatasetRecord, shares: dict[str, float]) -> dict[str, Any]:
    training_clips = sum(extent.clips for extent in dataset.extents("train").values())
    blocks: dict[str, Any] = {}
    for split in SPLITS:
        block: dict[str, Any] = {}
        for name, extent in dataset.extents(split).items():
            # NeMo wants every absolute path to lie under audio_dir.
            block[name] = {"manifest_path": str(manifest_path(workdir, name, split)), "audio_dir": "/"}
            if split == "train":  # NeMo weighs each clip, not each corpus
                block[name]["sample_weight"] = shares[name] / extent.clips * training_clips
        blocks[f"{split}_ds_meta"] = block
    return blocks
