"""The leader's work with Airflow's REST API."""

import asyncio

from stallhorn.actions.service import Service
from stallhorn.engine.inputs import Question


async def run(service: Service, questions: asyncio.Queue[Question]) -> None:
    while True:
        await questions.get()
