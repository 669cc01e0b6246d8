import pytest


def start_cluster(**options):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        **options,
    )


@pytest.fixture(scope="package")
def cluster():
    with start_cluster(silence_logs=50) as started:
        yield started


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture(params=["held", "streamed", "held on workers", "streamed on workers"])
def scheduling(request):
    import dask

    if "workers" in request.param:
        request.getfixturevalue("client")
    with dask.config.set({"polyad.memory": "40 kB" if "streamed" in request.param else None}):
        yield request.param
