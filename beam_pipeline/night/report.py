"""The workspace's `report.html`, which answers the morning's questions."""

import contextlib
from collections.abc import Sequence

from beam_pipeline.dataset import versions
from beam_pipeline.night import history, inbox
from beam_pipeline.night.history import NightRecord
from beam_pipeline.night.state import Outcome, read_json
from beam_pipeline.night.workspace import REPORT_TITLE, Workspace
from shardmill import pages, storage
from shardmill.errors import ShardmillError
from shardmill.text import number_text

_NIGHTS_SHOWN, _CLASSES_SHOWN = 30, 20
_CHART_WIDTH, _CHART_HEIGHT = 420, 120


def write(workspace: Workspace, nights: Sequence[NightRecord]) -> None:
    """Writes the page, whose links are relative to the workspace."""
    in_use, manifest, waiting = workspace.in_use, None, None
    with contextlib.suppress(ShardmillError):  # The night's own error says what is wrong with the dataset.
        manifest = versions.current(str(workspace.data))
    if manifest and workspace.outcome(name := workspace.name_for(manifest)) == Outcome.REFUSED:
        waiting = name
    dated = [(night.began, night.arrivals) for night in nights if night.arrivals and night.arrivals.pictures]
    compared = [arrivals for _, arrivals in dated[-inbox.NIGHTS_COMPARED - 1 : -1]]
    shares = list(inbox.shares(dated[-1][1], compared)) if dated else []
    page = pages.render(
        __package__,
        "report.html",
        title=REPORT_TITLE,
        workspace=workspace,
        in_use=in_use,
        in_use_score=history.score_of(workspace, in_use) if in_use else None,
        waiting=waiting,
        manifest=manifest,
        last=nights[-1],
        nights=nights[: -_NIGHTS_SHOWN - 1 : -1],
        chart=_chart(nights),
        latest_arrivals=dated[-1] if dated else None,
        shares=sorted(shares, key=lambda share: (not share.has_shifted, -share.now))[:_CLASSES_SHOWN],
        # The images of an inbox that has been emptied can no longer be labelled.
        predictions=None if nights[-1].is_inbox_empty else read_json(workspace.predictions / "summary.json", dict),
        shown=_shown,
    )
    storage.write(str(workspace.report), page)


def _shown(metric: str | None, value: float | None) -> str:
    if metric is None or value is None:
        return "-"
    return number_text(value) if metric.endswith("error") else f"{value:.2%}"


def _chart(nights: Sequence[NightRecord]) -> list[tuple[float, float, NightRecord]]:
    """Returns the place of each night that scored a model by the latest metric."""
    scored = [(night.score, night) for night in nights if night.score is not None]
    scored = [one for one in scored if one[1].metric == scored[-1][1].metric]
    low, high = (extreme((score for score, _ in scored), default=0) for extreme in (min, max))
    return [
        (_CHART_WIDTH * place / max(1, len(scored) - 1), _CHART_HEIGHT * (high - score) / (high - low or 1), night)
        for place, (score, night) in enumerate(scored)
    ]
