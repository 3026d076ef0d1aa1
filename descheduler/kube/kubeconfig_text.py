"""Writes new oidc tokens into the text of a kubeconfig, which keeps its comments and its layout."""

import json
from contextlib import suppress
from typing import Any

import yaml

from descheduler.decoding.documents import dump


def with_tokens(text: str, user: str, tokens: dict[str, str]) -> str:
    document = yaml.safe_load(text)
    position = [entry["name"] for entry in document["users"]].index(user)
    document["users"][position]["user"]["auth-provider"]["config"].update(tokens)
    with suppress(KeyError, yaml.YAMLError):
        edited = text
        for key, token in tokens.items():
            edited = _with_token(edited, position, key, token)
        if yaml.safe_load(edited) == document:
            return edited
    # An anchor or a merge key is in the way. The old refresh token is spent, so the new one must be stored anyway.
    return dump(document)


def _with_token(text: str, user_position: int, key: str, token: str) -> str:
    settings = _values(yaml.compose(text))["users"].value[user_position]
    for name in ("user", "auth-provider", "config"):
        settings = _values(settings)[name]
    if old := _values(settings).get(key):
        return f"{text[: old.start_mark.index]}{json.dumps(token)}{text[old.end_mark.index :]}"
    first = settings.value[0][0].start_mark
    separator = ", " if settings.flow_style else ("\r\n" if "\r\n" in text else "\n") + " " * first.column
    return f'{text[: first.index]}"{key}": {json.dumps(token)}{separator}{text[first.index :]}'


def _values(mapping: yaml.Node | None) -> dict[str, Any]:
    return {key.value: value for key, value in mapping.value} if mapping else {}
