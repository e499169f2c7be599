"""Settings files: ROS parameter files, or the same keys with no node name above them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from crossview_ros.errors import CrossviewError
from crossview_ros.saving import save_text
from crossview_ros.settings import Settings
from crossview_ros.settings.loading import GROUPS, SPECS, VERSION, flatten
from crossview_ros.settings.redaction import shown

NODE_NAME = "crossview"
WILDCARDS = ("*", "**")


def read_settings_file(path: Path) -> dict[str, object]:
    """Flat dotted keys with their values as text. Other nodes' sections are left out, as ROS leaves them."""
    sections: dict[str, dict[str, object]] = {}
    for full_key, value in _entries(path):
        node, _, key = full_key.rpartition("ros__parameters.")
        section = sections.setdefault(node.rstrip("."), {})
        if not key:
            raise CrossviewError(f"{path} holds no settings; write lines such as 'imagery.source: ortho.tif'")
        if section.setdefault(key, value) != value:
            raise CrossviewError(f"{path} sets {key} twice; keep one")
    return _ours(sections, path)


def save_settings(settings: Settings, path: Path) -> None:
    """Write a parameter file that both the node and replay read. URLs lose all but their host."""
    values = {"version": VERSION} | {key: shown(value) for key, value in flatten(settings).items()}
    text = yaml.safe_dump({"/**": {"ros__parameters": values}}, sort_keys=False, allow_unicode=True)
    save_text(path, text)


def _entries(path: Path) -> list[tuple[str, object]]:
    try:
        data = path.read_bytes()
        if not data.strip():
            raise CrossviewError(f"the settings file {path} is empty; save it again, or leave out --config")
        if pasted := re.search(rb"^[^#\n]*\xc2\xa0", data, re.MULTILINE):
            line = len(data[: pasted.end()].splitlines())
            raise CrossviewError(f"{path}, line {line}, has a no-break space, as pasted text may; type a plain one")
        # Composing keeps repeated keys, and leaves "no" or "1e-3" for each setting's own type to read.
        documents = list(yaml.compose_all(data, yaml.SafeLoader))
        return [entry for document in documents for entry in _leaves(document, "")]
    except OSError as error:
        raise CrossviewError(f"cannot read the settings file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CrossviewError(f"{path}, line {line}, is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise CrossviewError(f"{path} is not a YAML text; save it as UTF-8") from None


def _leaves(node: yaml.Node, key: str) -> Iterator[tuple[str, object]]:
    if isinstance(node, yaml.MappingNode):
        for name, child in node.value:
            yield from _leaves(child, f"{key}.{name.value}" if key else str(name.value))
    elif isinstance(node, yaml.SequenceNode):
        yield key, [item.value for item in node.value]
    elif not node.tag.endswith(":null"):
        yield key, node.value
    elif key in SPECS:
        yield key, ""


def _ours(sections: dict[str, dict[str, object]], path: Path) -> dict[str, object]:
    names = {node: node.replace(".", "/").rpartition("/")[2] for node in sections}
    named = [node for node, name in names.items() if name == NODE_NAME]
    others = [node for node, name in names.items() if name not in ("", NODE_NAME, *WILDCARDS)]
    if not named:  # a renamed node is known by its keys
        named = [node for node in others if any(key.partition(".")[0] in GROUPS for key in sections[node])]
    if len(named) > 1:
        raise CrossviewError(f"{path} has settings for {' and '.join(named)}; keep one robot's")
    ours = [node for node, name in names.items() if node in named or name in ("", *WILDCARDS)]
    if others and not ours:
        raise CrossviewError(f"{path} has settings for {', '.join(others)} only; name the section {NODE_NAME}")
    return {key: value for node in ours for key, value in sections[node].items()}
