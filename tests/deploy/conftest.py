import pytest

from tests.deploy.cluster import running_cluster
from tests.deploy.image import Image
from tests.deploy.tools import run


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    # The vfs driver copies the whole image for each layer, which takes minutes on a disk.
    run("mount", "--types=tmpfs", "--options=size=6g,mode=700", "tmpfs", folder)
    try:
        yield Image(folder)
    finally:
        run("umount", "--lazy", folder)
