"""A message as the HTML part of an email."""

from html import escape

from stallhorn.messages.model import Line, Message
from stallhorn.receivers.text import labelled_facts

_COLOURS = {"open": "#c62828", "acknowledged": "#b26a00", "resolved": "#71717a"}
_GREEN = "#2e7d32"
_BODY = "font-family:system-ui,sans-serif;font-size:15px;line-height:1.45;max-width:720px;overflow-wrap:anywhere"
# Wrapping is left to the reader's program, so a copied command has no line break in it.
_PRE = "white-space:pre-wrap;background:#f4f4f5;color:#18181b;padding:10px;border-radius:4px;font-size:13px"


def html_body(message: Message) -> str:
    facts = "".join(
        f'<tr><td style="color:#71717a;padding-right:14px;vertical-align:top;white-space:nowrap">{escape(label)}</td>'
        f"<td>{escape(value)}</td></tr>"
        for label, value in labelled_facts(message)
    )
    problems = "".join(f"<li>{_problem(line)}</li>" for line in message.lines)
    if message.unlisted:
        problems += f"<li>and {message.unlisted:,} more</li>"
    links = " · ".join(_anchor(link.url, link.label) for link in message.links)
    colour = _GREEN if message.recovered else _COLOURS[message.state]
    parts = (
        f'<h2 style="font-size:18px;border-left:4px solid {colour};padding-left:10px">',
        f"{escape(message.title)}</h2>",
        message.status and f"<p><b>{escape(message.status)}</b></p>",
        facts and f'<table style="font-size:inherit">{facts}</table>',
        message.error and _pre(message.error),
        message.log_tail and f"<p><b>End of the log</b></p>{_pre(message.log_tail)}",
        problems and f"<ul>{problems}</ul>",
        links and f"<p>{links}</p>",
        *(f'<p style="white-space:pre-wrap">{escape(note)}</p>' for note in message.notes),
        "<p><b>To repair</b></p>" if message.commands else "",
        *map(_pre, message.commands),
    )
    return f'<!doctype html><html><body><div style="{_BODY}">{"".join(parts)}</div></body></html>'


def _pre(text: str) -> str:
    return f'<pre style="{_PRE}">{escape(text)}</pre>'


def _anchor(url: str, label: str) -> str:
    return f'<a href="{escape(url)}">{escape(label)}</a>'


def _problem(line: Line) -> str:
    text = _anchor(line.url, line.text) if line.url else escape(line.text)
    return text if line.failing else f"{text} (no longer failing)"
