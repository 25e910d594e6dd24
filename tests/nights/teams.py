"""Three teams with their own pagers, two Airflows, a flapping DAG, and sensors that wait on a DAG that failed."""

import random

from tests.nights.script import Script

PAGERS = ("data-pager", "money-pager", "ml-pager")
RULES = {
    "airflows": {name: {"url": f"https://{name}.example.com"} for name in ("prod", "dev")},
    "receivers": {name: {"type": "pagerduty", "routing_key": "${KEY}"} for name in PAGERS},
    "owners": {team: {"pager": f"{team}-pager"} for team in ("data", "money", "ml")},
    "routes": [
        {"match": {"airflow": "dev"}, "to": "alerts"},
        {"match": {"kind": "failure"}, "to": ["owner.pager", "alerts"]},
    ],
}
# For each pager, its pages in order: a DAG that the page covers, and whether it resolves by morning.
PAGES = {
    "data-pager": [("events", True), ("data_sync_0", False)],
    "money-pager": [("revenue", True), ("money_sync_0", False)],
    "ml-pager": [("scores", True), ("scores", True), ("scores", True), ("features", True)],
    "oncall": [],
}


def events():
    chance, night = random.Random(3), Script()
    data, money, ml = ({"airflow": "prod", "owners": [team]} for team in ("data", "Money", "ml, airflow"))

    # Fails every other run until 02:00: two pages that resolve, then one that stays until three good runs.
    for number, slot in enumerate(range(0, 200, 10)):
        if slot < 120 and number % 2 == 0:
            night.run_fails("scores", "predict", slot, slot + 1, "RuntimeError: model registry returned 502", **ml)
        else:
            night.run_succeeds("scores", ["predict"], slot, slot + 1, **ml)

    night.run_fails("events", "merge", 180, 190, 'UndefinedColumn: column "region" does not exist', tries=2, **data)
    gave_up = "AirflowSensorTimeout: Sensor has timed out; run duration of 3600.2 seconds exceeds the timeout of 3600"
    for dag, team, at in (("revenue", money, 250), ("refunds", money, 252), ("features", ml, 255), ("kpis", data, 256)):
        night.task_fails(dag, "wait", 180, at, gave_up, waits_for="events", **team)
        night.add("failure", dag, None, slot=180, at=at + 0.1, **team)
        night.run_succeeds(dag, ["wait"], 180, at + 100, try_number=2, clear_number=1, **team)
    night.run_succeeds("events", ["merge"], 180, 330, try_number=3, clear_number=1, **data)

    def expired():
        return (
            f"ClientError: An error occurred (ExpiredToken) when calling GetObject: request {chance.getrandbits(64):x}"
        )

    # One expired credential hits two teams in prod. In dev it is mended, which must close nothing in prod.
    for number in range(8):
        for team, name, lag in ((data, "data", 0), (money, "money", 0.3)):
            dag, at = f"{name}_sync_{number}", 360 + number * 0.7 + lag
            night.run_fails(dag, "copy", 360, at, expired, tries=2, gap=3, **team)
            night.run_fails(dag, "copy", 360, at, expired, **team | {"airflow": "dev"})
            night.run_succeeds(dag, ["copy"], 360, 400, try_number=3, clear_number=1, **team | {"airflow": "dev"})
    return night.in_order()
