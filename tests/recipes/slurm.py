"""A real SLURM on a private network: a login host with the controller, and two compute nodes."""

import os

from tests.clusters import wait_until

CONFIGURATION = """
ClusterName=recipes
SlurmctldHost=localhost({login})
SlurmUser=root
AuthInfo=socket={state}/munge
StateSaveLocation={state}
SlurmctldPidFile={state}/controller.pid
SlurmdPidFile={state}/%n.pid
SlurmdSpoolDir={state}/%n
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
NodeName=node1 NodeAddr={node1} CPUs=2 RealMemory=8192
NodeName=node2 NodeAddr={node2} CPUs=2 RealMemory=8192
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """The driver's job fills one node, so the workers' jobs go to the other."""

    def __init__(self, network, state):
        self.login = network.add_host("login")
        self.nodes = {name: network.add_host(name) for name in ("node1", "node2")}
        addresses = {name: node.address for name, node in self.nodes.items()}
        configuration = state / "slurm.conf"
        configuration.write_text(
            CONFIGURATION.format(state=state, login=self.login.address, **addresses)
        )
        # No cgroup is used, but slurmd would stop if it had to detect their version.
        (state / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self._env = "env", f"SLURM_CONF={configuration}"
        self._start_munge(state)
        self._start_daemon(self.login, "slurmctld", "-D")
        for name, node in self.nodes.items():
            (state / name).mkdir()
            self._start_daemon(node, "slurmd", "-D", "-N", name)
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%D %t") == "2 idle", 60)

    def run(self, *command):
        return self.login.run(*self._env, *command).stdout.strip()

    def jobs(self, *filters):
        return self.run("squeue", "--noheader", "--format=%i", *filters).split()

    def _start_munge(self, state):
        (state / "key").touch(mode=0o600)
        (state / "key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={state / name}" for name in ("key", "pid", "seed")]
        where = f"--socket={state}/munge", "--origin=127.0.0.1"
        # Without --force it wants every directory above its socket open to all users.
        self.login.start("munged", "--foreground", "--force", *where, *files)
        wait_until((state / "munge").exists)

    def _start_daemon(self, host, *command):
        """There is no name service here, so a host is named by its address."""
        named = "unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host.address
        host.start(*named, *self._env, *command)
