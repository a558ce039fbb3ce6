"""A real Slurm on one machine, with nodes whose GPUs are stand-ins."""

import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cluster import free_port, is_sealed
from kit import wait_for

HOW = "tests/sealed COMMAND, as root, with slurmctld, slurmd, slurm-client, munge and iproute2 installed"
_DEVICE_FILES = ("/dev/null", "/dev/zero")  # Slurm wants a file for each GPU
_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=main Nodes=ALL Default=YES MaxTime=30
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def can_start():
    """Slurm's daemons listen on every interface, so they are started only where loopback is the one."""
    return is_sealed() and os.geteuid() == 0 and bool(shutil.which("slurmctld"))


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpu_type: str = ""
    gpus: int = 0


class Slurm:
    """Runs until it is closed. Its commands need the variables in `access`."""

    def __init__(self, nodes, settings=""):
        if not can_start():
            raise RuntimeError(f"Slurm may be started only by: {HOW}")
        self.nodes = nodes
        self.folder = Path(tempfile.mkdtemp(prefix="slurm", dir="/tmp"))  # the path of a socket must be short
        self.folder.chmod(0o755)
        self.access = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self._daemons = []
        try:
            self._configure(settings)
            self._start()
        except BaseException:
            self.close()
            raise

    def __call__(self, *command):
        """Run one of Slurm's commands, and return what it prints."""
        variables = os.environ | self.access
        return subprocess.run(command, env=variables, cwd=self.folder, check=True, stdout=-1, text=True).stdout.strip()

    def jobs(self, states="PENDING,RUNNING,COMPLETING,SUSPENDED"):
        """Return the ids of the jobs in these states."""
        return self("squeue", "--noheader", "--format=%i", f"--states={states}").split()

    def field(self, job, name):
        """Return one field of a job, such as State."""
        return self("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:")

    def cancel_all(self):
        if jobs := self.jobs():
            self("scancel", "--quiet", *jobs)
            wait_for(lambda: not self.jobs())

    def close(self):
        for daemon in reversed(self._daemons):
            daemon.terminate()
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _configure(self, settings):
        host = socket.gethostname().partition(".")[0]
        lines = [settings, f"SlurmctldPort={free_port()}"]
        devices = []
        for node in self.nodes:
            line = f"NodeName={node.name} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs={node.cpus}"
            if node.gpus:
                line += f" Gres=gpu:{node.gpu_type}:{node.gpus}"
            lines.append(line)
            for file in _DEVICE_FILES[: node.gpus]:
                devices.append(f"NodeName={node.name} Name=gpu Type={node.gpu_type} File={file}\n")
        (self.folder / "slurm.conf").write_text("\n".join(lines) + _CONFIGURATION.format(host=host, folder=self.folder))
        (self.folder / "gres.conf").write_text("".join(devices))

    def _start(self):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # Slurm looks for addresses in a way that finds none where 127.0.0.1 is the only one.
        subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)

        munge = self.folder / "munge"
        subprocess.run(["mungekey", "--create", f"--keyfile={munge}.key"], check=True)
        files = [f"--{name}-file={munge}.{name}" for name in ("key", "pid", "seed")]
        self._start_daemon("munged", "--foreground", f"--socket={munge}.socket", *files)
        wait_for(munge.with_suffix(".socket").exists)

        self._start_daemon("slurmctld", "-D")
        for node in self.nodes:
            self._start_daemon("slurmd", "-D", "-N", node.name)
        wait_for(lambda: set(self("sinfo", "--noheader", "--format=%t").split()) == {"idle"})

    def _start_daemon(self, *command):
        with (self.folder / "daemons.log").open("ab") as log:
            self._daemons.append(subprocess.Popen(command, env=os.environ | self.access, stdout=log, stderr=log))
