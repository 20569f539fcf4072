from contextlib import aclosing

import pytest

from runner.sandbox.pool import open_sandbox


@pytest.fixture(scope="package")
async def sandbox():
    async with open_sandbox(cores=2) as pool:
        yield pool


@pytest.fixture
async def session(sandbox):
    async with aclosing(await sandbox.open_session()) as opened:
        yield opened
