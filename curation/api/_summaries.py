"""The results of `run` and `plan`: dicts that a terminal prints and a notebook displays as a table with notes."""

import json
from html import escape
from typing import Any, NamedTuple


class Table(NamedTuple):
    headers: list[str]
    """A header that starts with `>` aligns its column right."""
    rows: list[list[Any]]
    notes: list[str]
    """The lines below the table."""


class Summary(dict[str, Any]):
    def to_table(self) -> Table:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        headers, rows, notes = self.to_table()
        styles = [
            f'style="text-align:{"right" if name[0] == ">" else "left"};white-space:pre-line"' for name in headers
        ]

        def format_row(tag: str, cells: list[Any]) -> str:
            texts = (escape(f"{cell:,}" if type(cell) is int else str(cell)) for cell in cells)
            return (
                "<tr>"
                + "".join(f"<{tag} {style}>{text}</{tag}>" for style, text in zip(styles, texts, strict=False))
                + "</tr>"
            )

        head, body = format_row("th", [name.lstrip(">") for name in headers]), [format_row("td", row) for row in rows]
        text = escape("\n".join([*notes, *(format_prompt(self["prompt"]) if self.get("prompt") else [])]))
        # The classes keep MathJax from reading the text between two dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><thead>{head}</thead><tbody>{"".join(body)}</tbody>'
            f'</table><pre style="white-space:pre-wrap">{text}</pre></div>'
        )


class RunSummary(Summary):
    def to_table(self) -> Table:
        table = build_funnel_table(self["funnel"])
        counts = "{read:,} rows: {kept:,} kept, {dropped:,} dropped, {failed:,} failed".format(**self["rows"])
        counts += f", {self['rows']['pending']:,} pending" if self["stopped"] else ""
        lines = ["", f"Read {counts}, in {self['seconds']:.1f} s."]
        if any(self["model_calls"].values()):
            calls = "{sent:,} sent, {cached:,} cached".format(**self["model_calls"])
            lines.append(f"Model calls: {calls}, for ${self['cost_usd'] - self['earlier_cost_usd']:,.2f}.")
        if self["input_tokens"]:
            lines.append("Input tokens: {input_tokens:,}, of which {cached_input_tokens:,} cached.".format(**self))
        if self["earlier_cost_usd"]:
            lines.append(f"With the runs that this one resumed, the job cost ${self['cost_usd']:,.2f}.")
        if self["s3_retries"]:
            lines.append(f"S3 retries: {self['s3_retries']:,}.")
        lines.append(f"Log: {self['log']}")
        if self["version"]:
            sizes = ", ".join(f"{name} {dataset['rows']:,}" for name, dataset in self["datasets"].items())
            lines.append(f"Version {self['version']} ({sizes}) is in {self['path']}")
        for name, dataset in self["datasets"].items():
            if splits := dataset.get("splits"):
                lines.append(f"{name} splits: {', '.join(f'{split} {count:,}' for split, count in splits.items())}.")
                lines += [
                    f"The {split} split of {name} is empty. Change datasets.{name}.splits, or add rows."
                    for split, count in splits.items()
                    if not count
                ]
        return table._replace(notes=table.notes + lines)

    def _repr_html_(self) -> str:
        problem = "" if self["version"] else f"<pre><b>No version was made. {escape(self['problem'])}</b></pre>"
        return super()._repr_html_() + problem


class PlanSummary(Summary):
    def to_table(self) -> Table:
        keys = ["calls", "cached", "input_tokens", "cached_input_tokens", "output_tokens"]
        rows = []
        for step in self["steps"]:
            cost = f"${step['cost_usd']:,.2f}" if step["calls"] else ""
            rows.append([step["dataset"], step["name"], step["rows_in"], *(step[key] or "" for key in keys), cost])
        lines = ["", f"About {self['calls']:,} calls remain, for ${self['cost_usd']:,.2f}."]
        if self["budget"] is not None and self["cost_usd"] > self["budget"]:
            lines.append(f"The budget of ${self['budget']:,.2f} would stop the run before it ends.")
        headers = [
            "dataset",
            "step",
            ">rows in",
            ">calls",
            ">cached",
            ">tokens in",
            ">cached in",
            ">tokens out",
            ">cost",
        ]
        return Table(headers, rows, lines + [f"- {line}" for line in self["assumptions"]])


def build_funnel_table(funnel: list[dict[str, Any]]) -> Table:
    rows = []
    for previous, step in zip([{}, *funnel], funnel, strict=False):
        rejections = [f"{reason} {count:,}" for reason, count in step["dropped"].items()]
        rejections += [f"failed: {reason} {count:,}" for reason, count in step["failures"].items()]
        rejections += [f"pending {step['pending']:,}"] if step["pending"] else []
        dataset = "" if step["dataset"] == previous.get("dataset") else step["dataset"]
        time = "reused" if step["reused"] else f"{step['seconds']:.1f} s"
        cost = f"${step['cost_usd']:,.2f}" if step["cost_usd"] else ""
        rows.append([dataset, step["name"], step["rows_in"], "\n".join(rejections), time, cost])
    notes = dict.fromkeys(f"{step['name']}: {note}" for step in funnel for note in step.get("notes", []))
    return Table(["dataset", "step", ">rows in", "dropped", ">time", ">cost"], rows, list(notes))


def format_prompt(prompt: dict[str, Any]) -> list[str]:
    """Format a request and any responses as lines. Texts are indented, so that they cannot imitate a heading."""
    lines = ["", f"== {prompt['step']}: {prompt['model']}, max_tokens {prompt['max_tokens']:,}"]
    lines += _format_messages(prompt["messages"])
    if prompt["schema"]:
        lines += ["schema:", *_format_text(json.dumps(prompt["schema"], ensure_ascii=False))]
    for number, response in enumerate(prompt.get("responses", []), 1):
        if "messages" in response:
            changed = [message for message in response["messages"] if message not in prompt["messages"]]
            lines += _format_messages(changed, f", changed for attempt {number}")
        lines.append(f"response {number} ({response['outcome'].replace('_', ' ')})" + (":" if response["text"] else ""))
        lines += _format_text(response["text"]) if response["text"] else []
        if probabilities := response.get("probabilities"):
            lines += ["probabilities:", *_format_text(", ".join(f"{k} {p:.3g}" for k, p in probabilities.items()))]
    return lines


def _format_messages(messages: list[dict[str, Any]], remark: str = "") -> list[str]:
    lines = []
    for message in messages:
        images = f", with {message['images']} images" if message["images"] else ""
        lines += [f"{message['role']}{images}{remark}:", *_format_text(message["text"])]
    return lines


def _format_text(text: str) -> list[str]:
    """Indent each line, and write control characters as escapes, which a terminal does not interpret."""
    escaped = "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
    return [f"    {line}" for line in escaped.split("\n")]
