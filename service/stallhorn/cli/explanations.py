"""How an explanation, as the API gives it, looks in a terminal."""

import json
from datetime import datetime
from typing import Any

from stallhorn.cli.terminal import clock, heading, say, span, table

MAX_ROUTES_PASSED = 15


def show_explanation(explanation: dict[str, Any], *, made_up: bool) -> None:
    problem = explanation["problem"]
    run = f", run {problem['run_id']}" if problem["run_id"] and not made_up else ""
    say(f"{problem['kind']} of {problem['subject']}{run}, at {clock(problem['occurred_at'])} UTC")
    say(explanation["verdict"], bold=True)
    show_routes(explanation)
    heading("Who is told" if made_up else "Who was told")
    rows = [_told(each, problem["occurred_at"], made_up=made_up) for each in explanation["notifications"]]
    table(rows or [("no one",)], indent=2, cut=False)
    silence = explanation["silence"]
    grouping = f"{explanation['incident']}. {explanation['grouping']}" if explanation["incident"] else ""
    facts = {
        "Error": problem["cause"],
        "Signature": explanation["signature"] or "none: with no error that names a cause, it joins no storm",
        "Owners": ", ".join(explanation["owners"]) or "none that the rules know, so `default` stands in",
        "Incident": "" if made_up else grouping,
        "Held": explanation["held"],
        "Silence": silence and describe_silence(silence),
        "Now": "" if made_up else problem["status"],
        "Log": "" if made_up else problem["log_url"],
    }
    say()
    table(((label, value) for label, value in facts.items() if value), cut=False)


def show_routes(explanation: dict[str, Any]) -> None:
    routes = explanation["routes"]
    if not routes:
        return
    heading("Routes")
    hidden = [number for number, each in enumerate(routes) if not each["took"]][:-MAX_ROUTES_PASSED]
    if hidden:
        say(f"  … {len(hidden):,} earlier routes did not take it. --json says why.")
    for number, each in enumerate(routes):
        if each["took"]:
            say(f"  yes  {each['route']}", color="green")
        elif not hidden or number > hidden[-1]:
            say(f"  no   {each['route']}: {each['why_not']}")
    taking = [each["route"] for each in routes if each["took"]]
    if not taking:
        say("  No route takes it, so it goes to default.chat.")
    if explanation["incident"] and taking != (then := explanation["routed_then_by"]):
        say(f"  The rules have changed since. Then it was taken by: {', '.join(then) or 'no route'}", color="yellow")


def _told(notification: dict[str, Any], occurred_at: str, *, made_up: bool) -> tuple[str, ...]:
    at = notification["first_sent_at"] or notification["created_at"]
    if not made_up:
        return clock(at), notification["receiver"], f"{notification['status']}; now {notification['state']}"
    delay = (datetime.fromisoformat(at) - datetime.fromisoformat(occurred_at)).total_seconds()
    status = notification["status"].replace("was ", "is ", 1)
    return f"after {span(delay)}" if delay >= 1 else "at once", notification["receiver"], status


def describe_silence(silence: dict[str, Any]) -> str:
    comment = silence["comment"] and f" ({silence['comment']})"
    match = json.dumps(silence["match"], ensure_ascii=False)
    return f"{silence['id']} on {match} by {silence['author']}, until {clock(silence['ends_at'])} UTC{comment}"
