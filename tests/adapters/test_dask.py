import os

import numpy as np

import gradloom as gl


def test_ops_run_on_a_local_cluster(distributed, mine):
    @gl.jit
    def slopes(x):  # a local function, which Dask sends by value
        return gl.grad(lambda x: gl.ops.sum(mine.softplus(x)))(x)

    chunks = list(np.random.default_rng(0).random((2, 4, 5), np.float32))
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # The scheduler serves its health checks over HTTP even without a dashboard.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=2, scheduler_kwargs=scheduler, **local
        ) as cluster,
        distributed.Client(cluster, timeout=60) as client,
    ):
        assert client.submit(os.getpid).result(timeout=60) != os.getpid()
        for fn in [gl.ops.softmax, mine.softplus, slopes]:
            results = [future.result(timeout=60) for future in client.map(fn, chunks)]
            np.testing.assert_array_equal(results, list(map(fn, chunks)))
