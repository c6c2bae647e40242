"""Runs a Ray cluster of two one-core nodes on loopback, and prints its address. It ends when stdin closes."""

import sys

from synth.distributed.cluster import NO_TPU_RESOURCES, import_offline_ray

if __name__ == "__main__":
    with import_offline_ray():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, resources=dict(NO_TPU_RESOURCES), include_dashboard=False)
        print(cluster.address, flush=True)
        sys.stdin.read()
        cluster.shutdown()
