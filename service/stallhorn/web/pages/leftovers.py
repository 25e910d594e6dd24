"""What a night leaves behind: runs that were never rerun, and notifications that did not arrive."""

from aiohttp import web

from stallhorn.actions import undelivered, unrepaired
from stallhorn.web.pages.routing import Routes
from stallhorn.web.pages.visit import ROWS, Visit

routes = Routes()

DAG_ROWS = 20


@routes.on("GET", "/unrepaired")
async def unrepaired_runs(visit: Visit) -> web.Response:
    state, rules = visit.service.state, visit.service.rules
    incident, dag, cursor = map(visit.asked, ("incident", "dag", "cursor"))
    found = unrepaired.list_unrepaired(state, rules, incident=incident, dag=dag, cursor=cursor, limit=DAG_ROWS)
    return visit.render("unrepaired.html", found=found, incident=incident, dag=dag, sole_airflow=rules.sole_airflow)


@routes.on("POST", "/unrepaired/dismiss")
async def dismiss(visit: Visit) -> web.Response:
    incident, airflow, dag = (visit.form.get(name, "") for name in ("incident", "airflow", "dag"))
    await unrepaired.dismiss(visit.service, visit.visitor.author, incident=incident, airflow=airflow, dag=dag)
    return visit.redirect("unrepaired", incident=incident, done="dismissed")


@routes.on("GET", "/deliveries")
async def failed_deliveries(visit: Visit) -> web.Response:
    state, rules = visit.service.state, visit.service.rules
    found = undelivered.list_undelivered(state, rules, cursor=visit.asked("cursor"), limit=ROWS)
    return visit.render("deliveries.html", found=found)


@routes.on("POST", "/deliveries/resend")
async def resend(visit: Visit) -> web.Response:
    named = visit.form.get("notification")
    await undelivered.resend(visit.service, visit.visitor.author, [named] if named else [])
    return visit.redirect("deliveries", done="resent")
