"""The limits that Slack documents for a message."""


def violations(body):
    """Yields Slack's error code and the reason, for each limit that the message breaks."""
    blocks = body.get("blocks") or []
    if not blocks and not body.get("text"):
        yield "no_text", "neither text nor blocks"
    if len(body.get("text") or "") > 4000:
        yield "msg_too_long", "text is over 4000 characters"
    if len(blocks) > 50:
        yield "invalid_blocks", "over 50 blocks"
    for block in blocks:
        for reason in _block(block):
            yield "invalid_blocks", f"{block.get('type')}: {reason}"
    if "metadata" in body and set(body["metadata"]) != {"event_type", "event_payload"}:
        yield "invalid_metadata_schema", "metadata needs event_type and event_payload"


def _length(name, text, limit):
    if not 0 < len(text or "") <= limit:
        yield f"{name} must have 1 to {limit} characters"


def _text(name, element, limit, plain=False):
    if element.get("type") not in (("plain_text",) if plain else ("plain_text", "mrkdwn")):
        yield f"{name} has the wrong type"
    yield from _length(name, element.get("text"), limit)


def _block(block):
    kind, elements, fields = block.get("type"), block.get("elements", []), block.get("fields", [])
    if kind == "header":
        yield from _text("text", block["text"], 150, plain=True)
    elif kind == "section":
        if "text" in block or not fields:
            yield from _text("text", block.get("text", {}), 3000)
        if len(fields) > 10:
            yield "over 10 fields"
        for field in fields:
            yield from _text("field", field, 2000)
    elif kind == "context":
        yield from _length("elements", elements, 10)
        for element in elements:
            yield from _text("element", element, 3000)
    elif kind == "actions":
        yield from _length("elements", elements, 25)
        if len({element.get("action_id") for element in elements}) < len(elements):
            yield "an action_id is repeated"
        for element in elements:
            yield from _control(element)
    elif kind not in ("divider", "rich_text"):
        yield "unknown type"


def _control(element):
    for name, limit in (("action_id", 255), ("value", 2000), ("url", 3000)):
        if name in element:
            yield from _length(name, element[name], limit)
    if element["type"] == "button":
        yield from _text("label", element["text"], 75, plain=True)
    for option in element.get("options", []):
        yield from _text("option", option["text"], 75, plain=True)
        yield from _length("option value", option["value"], 150)
