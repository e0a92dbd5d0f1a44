"""train.slurm on a real Slurm of one node, which these tests start on loopback. They need root, slurm-wlm and munge."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import ROOT, background, free_port, metrics, step_of, wait_for, wandb_records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() != 0 or not shutil.which("slurmctld"), reason="needs root, slurm-wlm and munge"),
]
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MpiDefault=none
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=70000
PartitionName=all Nodes={host} Default=YES
"""
ONE_NODE = ["--nodes=1", "--ntasks-per-node=2", "--gpus-per-node=0", "--cpus-per-task=1"]


@pytest.fixture(scope="module")
def slurm():
    """Runs one of Slurm's commands, and gives its output."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)  # munged wants its socket to be reachable
        host, ports = socket.gethostname().partition(".")[0], [free_port(), free_port()]
        Path(folder, "slurm.conf").write_text(CONFIG.format(host=host, folder=folder, ports=ports))
        subprocess.run(["mungekey", "--keyfile", f"{folder}/key"], check=True)
        environment = {
            "SLURM_CONF": f"{folder}/slurm.conf",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "GLOO_SOCKET_IFNAME": "lo",
            "MASTER_ADDR": "127.0.0.1",
        }

        def command(*words, **options):
            done = subprocess.run(
                list(map(str, words)), env=os.environ | environment, capture_output=True, text=True, **options
            )
            return (done.stdout + done.stderr).strip()

        files = {"socket": "munge.socket", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        with background("munged", "--foreground", *(f"--{option}={folder}/{name}" for option, name in files.items())):
            wait_for(Path(folder, "munge.socket").exists, 10)
            with (
                background("slurmctld", "-D", env=os.environ | environment),
                background("slurmd", "-D", env=os.environ | environment),
            ):
                wait_for(lambda: command("sinfo", "--noheader", "--format=%T") == "idle" or time.sleep(0.5), 60)
                yield command


def test_a_job_trains_is_requeued_and_resumes(slurm, run, tmp_path):
    logging = {"wandb": {"mode": "offline"}, "every_steps": 10}
    workdir = run(training={"devices": 2, "steps_per_epoch": 100, "max_epochs": 3}, logging=logging)
    job = slurm("sbatch", "--parsable", *ONE_NODE, ROOT / "deployments/train.slurm", workdir.root, cwd=tmp_path)
    assert job.isdigit(), job
    wait_for(workdir.checkpoint_steps)
    slurm("scancel", "--signal=USR1", job)  # as at the time limit: to every process of the step
    wait_for(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job) or time.sleep(1), 300)

    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert [int(row["step"]) for row in metrics(workdir)] == list(range(301))
    for log in (tmp_path / f"slurm-{job}.out", workdir.logs / "rank0.log"):
        assert "interrupted and saved" in log.read_text() and "Resuming from step" in log.read_text()
    assert "interrupted and saved" in (workdir.logs / "rank1.log").read_text()
    assert "Trained to step 300" in workdir.report.read_text()
    attempts = [wandb_records(path) for path in workdir.logs.glob("wandb/offline-*/*.wandb")]
    assert [any(record.HasField("exit") for record in records) for records in attempts] == [True, True]


def test_srun_trains_under_salloc(slurm, run):
    workdir = run(training={"devices": 2})
    allocation = ["salloc", "--job-name=interactive", "--ntasks=2", "--mem=1G", "srun"]  # the name of a bare salloc
    trainer = ["python", "-P", "-m", "vocoderlib.training", workdir.root]
    assert "1 processes were launched" in slurm(*allocation, "--ntasks=1", *trainer)
    said = slurm(*allocation, *trainer)
    assert step_of(workdir) == 10, said
