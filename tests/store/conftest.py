import pytest

from stallhorn.store.connection import Connection


@pytest.fixture
async def connection(redis):
    connection = Connection(redis.url, "stallhorn")
    await connection.check()
    yield connection
    await connection.close()
