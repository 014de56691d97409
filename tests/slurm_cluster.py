"""A throw-away Slurm with one node, and accounts. It listens on loopback only, and trusts only its own munge key."""

import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from postgres_server import free_port
from waiting import until

_PATH = os.environ.get("PATH", "") + ":/usr/sbin"


def why_not():
    programs = ("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "mariadb-install-db")
    if not all(shutil.which(name, path=_PATH) for name in programs):
        return "Slurm is not installed (Debian: slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core)"
    try:
        # Slurm can be told to listen on no address but the one that the host's name has.
        if socket.gethostbyname(socket.gethostname()).startswith("127."):
            return None
    except OSError:
        pass
    return "this host's name does not resolve to loopback, so Slurm would listen on the network"


def _listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


class Cluster:
    def __init__(self):
        folder = self.folder = Path(tempfile.mkdtemp(prefix="labwarden-slurm-", dir="/tmp"))
        folder.chmod(0o755)  # munged insists
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        address = socket.gethostbyname(socket.gethostname())
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(secrets.token_bytes(128))
        self.conf = folder / "slurm.conf"
        database, accounts, password = free_port(), free_port(), secrets.token_hex(12)
        settings = f"""
            ClusterName=test
            SlurmctldHost={host}({address})
            SlurmctldPort={free_port()}
            SlurmdPort={free_port()}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            SlurmUser={user}
            SlurmdUser={user}
            AuthType=auth/munge
            AuthInfo=socket={folder}/munge.socket
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/slurmd.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            MailProg=/bin/true
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
            ReturnToService=2
            MessageTimeout=60
            MinJobAge=3600
            KillWait=2
            AccountingStorageType=accounting_storage/slurmdbd
            AccountingStorageHost={address}
            AccountingStoragePort={accounts}
            AccountingStoragePass={folder}/munge.socket
            PreemptType=preempt/partition_prio
            PreemptMode=CANCEL
            GresTypes=gpu
            NodeName={host} NodeAddr={address} CPUs=8 Gres=gpu:2
            PartitionName=main Nodes={host} Default=YES State=UP
            PartitionName=urgent Nodes={host} PriorityTier=2 State=UP
        """
        accounting = f"""
            AuthType=auth/munge
            AuthInfo=socket={folder}/munge.socket
            CommunicationParameters=NoInAddrAny
            DbdHost={host}
            DbdAddr={address}
            DbdPort={accounts}
            PidFile={folder}/slurmdbd.pid
            SlurmUser={user}
            StorageType=accounting_storage/mysql
            StorageHost=127.0.0.1
            StoragePort={database}
            StorageUser=slurm
            StoragePass={password}
        """
        self.node = host
        self._write("slurm.conf", settings)
        self._write("slurmdbd.conf", accounting)
        self._write("gres.conf", "Name=gpu File=/dev/zero\nName=gpu File=/dev/full")  # Slurm only counts them
        self._daemons = []
        try:
            files = {"key-file": "key", "socket": "munge.socket", "pid-file": "munge.pid", "seed-file": "seed"}
            self._start("munged", "--foreground", *(f"--{option}={folder / name}" for option, name in files.items()))
            self._await(lambda: (folder / "munge.socket").exists())
            self._start_database(database, password)
            self._start("slurmdbd", "-D")
            self._await(lambda: _listens(address, accounts))
            self._start("slurmctld", "-D")
            self._start("slurmd", "-D")
            self._await(self.is_idle)
        except BaseException:
            self.close()
            raise

    def _write(self, name, text):
        (self.folder / name).touch(0o600)  # slurmdbd insists
        (self.folder / name).write_text("".join(line.strip() + "\n" for line in text.splitlines()))

    def _start_database(self, port, password):
        folder = self.folder
        options = ["--no-defaults", f"--datadir={folder}/accounts", "--innodb-flush-log-at-trx-commit=0"]
        options += ["--innodb-log-file-size=8M", "--innodb-file-per-table=0", "--debug-no-sync"]
        install = [shutil.which("mariadb-install-db", path=_PATH), *options, "--skip-test-db", "--force"]
        subprocess.run(install, check=True, capture_output=True)
        self._write("start.sql", f"GRANT ALL ON *.* TO slurm@'127.0.0.1' IDENTIFIED BY '{password}';")
        options += [f"--user={getpass.getuser()}", f"--init-file={folder}/start.sql", f"--socket={folder}/db.socket"]
        self._start("mariadbd", *options, "--bind-address=127.0.0.1", f"--port={port}", "--skip-name-resolve")
        self._await(lambda: _listens("127.0.0.1", port))

    def _start(self, program, *words):
        with open(self.folder / "log", "ab") as log:
            command = [shutil.which(program, path=_PATH), *words]
            self._daemons.append(subprocess.Popen(command, env=self._environment(), stdout=log, stderr=log))

    def _await(self, condition):
        until(lambda: any(daemon.poll() is not None for daemon in self._daemons) or condition(), 120)
        assert all(daemon.poll() is None for daemon in self._daemons), (self.folder / "log").read_text()

    def _environment(self):
        return {**os.environ, "SLURM_CONF": str(self.conf)}

    def ask(self, *command):
        return subprocess.run(command, env=self._environment(), capture_output=True, text=True).stdout

    def is_idle(self):
        return self.ask("sinfo", "--noheader", "--partition=main", "--format=%T").strip() == "idle"

    def jobs(self, prefix):
        """By id, the state of every job ever submitted whose name starts so."""
        rows = (line.split() for line in self.ask("squeue", "-h", "--states=all", "-o", "%i %T %j").splitlines())
        return {job: state for job, state, name in rows if name.startswith(prefix)}

    def close(self):
        if len(self._daemons) == 5 and all(daemon.poll() is None for daemon in self._daemons):
            self.ask("scancel", "--me")
            until(lambda: not self.ask("squeue", "--noheader"))
        for daemon in reversed(self._daemons):
            daemon.terminate()
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
