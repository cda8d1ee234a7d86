"""Run a command as the driver of a Dask cluster whose workers are SLURM jobs."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Security

MOST_WORKERS = 20
WORKER_MEMORY = "2GiB"
WORKER_TIME = "02:00:00"  # longer than the longest fit; a worker that runs out is replaced

RECIPES = Path(__file__).parent.parent


def start_cluster(certificates):
    certificate, key = f"{certificates}/tls.crt", f"{certificates}/tls.key"
    return SLURMCluster(
        # One worker a job: Dask replaces a job that has ended only if it held a single worker.
        cores=1,
        processes=1,
        memory=WORKER_MEMORY,
        walltime=WORKER_TIME,
        job_name="dcv-worker",
        log_directory="dcv-workers",
        job_script_prologue=[f"export DASK_CONFIG={shlex.quote(os.environ['DASK_CONFIG'])}"],
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        scheduler_options={
            "host": socket.gethostname(),
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
        security=Security(
            tls_ca_file=f"{certificates}/ca.crt",
            tls_scheduler_cert=certificate,
            tls_scheduler_key=key,
            tls_worker_cert=certificate,
            tls_worker_key=key,
            tls_client_cert=certificate,
            tls_client_key=key,
        ),
    )


def main(command):
    if not command:
        sys.exit("usage: sbatch cluster/slurm/driver.sbatch COMMAND...")
    # scancel and the time limit send SIGTERM; unwinding cancels the workers and removes the key.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix=".dcv-certificates-", dir=".") as directory:
        certificates = Path(directory).name  # relative, since dask-jobqueue does not quote paths
        subprocess.run([RECIPES / "make-certificates.sh", certificates], check=True)
        with start_cluster(certificates) as cluster:
            cluster.adapt(maximum=MOST_WORKERS, wait_count=60)  # keeps idle workers for a minute
            address = cluster.scheduler_address
            connect = [str(RECIPES / "node.sh"), "driver", certificates, address]
            print(f"To connect: {shlex.join(connect)} COMMAND...", flush=True)
            return subprocess.call([*connect, *command])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
