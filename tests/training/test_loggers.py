from types import SimpleNamespace

import pytest
from support import free_port, vocoder, wandb_records, write_config

pytestmark = pytest.mark.slow
SECRET = "5ec2e7" * 6 + "abcd"


@pytest.fixture(scope="module", params=["offline", "online"])
def tracked(request, tmp_path_factory, clips, server):
    """Offline, a run that is resumed once. Online, the client is pointed at a closed port on loopback."""
    mode = request.param
    folder = tmp_path_factory.mktemp(mode)
    environment = server.environment | {"WANDB_API_KEY": SECRET, "WANDB_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    logging = {"wandb": {"mode": mode}, "tensorboard": True, "every_steps": 5}
    config = write_config(folder, corpora={"a": {"path": clips}}, logging=logging)
    said = ""
    for epochs in (1, 2) if mode == "offline" else (2,):
        said += vocoder("run", config, "--set", f"training.max_epochs={epochs}", env=environment).stderr
    files = sorted(folder.glob("run/logs/wandb/offline-*/*.wandb"))
    records = [record for path in files for record in wandb_records(path)]
    keys = {item.key or item.nested_key[0] for record in records for item in record.history.item}
    return SimpleNamespace(mode=mode, folder=folder, said=said, files=files, records=records, keys=keys)


def test_wandb_gets_the_metrics(tracked):
    of_steps = {"g_loss", "grad_norm_generator_post_clip", "steps_per_second", "data_wait_seconds"}
    assert tracked.keys >= of_steps | {"share/a", "val_loss"}


def test_wandb_gets_the_samples(tracked):
    kinds = {key.rpartition("/a/")[0] for key in tracked.keys}
    assert kinds >= {"audio/generated", "audio/reference", "spectrogram/generated"}


def test_wandb_gets_the_dataset_as_an_artifact(tracked):
    assert "dataset" in {record.artifact.type for record in tracked.records}


def test_wandb_gets_each_model_once_and_a_failed_upload_is_made_up_for(tracked, flows):
    def models():
        files = tracked.folder.glob("run/logs/wandb/offline-*/*.wandb")
        return sum(record.artifact.type == "model" for path in files for record in wandb_records(path))

    is_online = tracked.mode == "online"
    assert (models(), "did not reach W&B" in tracked.said) == ((0, True) if is_online else (2, False))
    flows.pipeline(tracked.folder / "config.yaml", ["logging.wandb.mode=offline"])
    assert models() == (1 if is_online else 2)


def test_wandbs_own_step_goes_on_from_one_attempt_to_the_next(tracked):
    steps = [record.history.step.num for record in tracked.records if record.HasField("history")]
    assert len(steps) > 4 and steps == list(range(len(steps)))


def test_wandb_gets_the_config(tracked):
    assert any(item.key == "corpora" for record in tracked.records for item in record.run.config.update)


def test_a_work_folder_is_one_wandb_run(tracked):
    assert len({path.name for path in tracked.files}) == 1


def test_tensorboard_gets_the_metrics_and_the_samples(tracked):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = EventAccumulator(str(tracked.folder / "run/logs/tensorboard")).Reload()
    assert {event.step for event in board.Scalars("g_loss")} == {5, 10}
    assert board.Tags()["audio"]
    assert board.Tags()["images"]


def test_the_wandb_key_is_neither_shown_nor_stored(tracked):
    files = [path for path in tracked.folder.rglob("*") if path.is_file()]
    assert SECRET not in tracked.said
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
