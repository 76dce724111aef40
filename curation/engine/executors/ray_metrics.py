"""Exports a run's progress as Ray metrics, which Ray's dashboard and Prometheus read."""

from typing import TYPE_CHECKING

from ray.util.metrics import Gauge

from curation.engine.progress import ProgressCallback

if TYPE_CHECKING:
    from curation.engine.stage_runner import StageRunner


def export_metrics(run_id: str, runner: StageRunner, progress: ProgressCallback) -> ProgressCallback:
    """Return a callback that calls `progress` and sets the gauges."""

    def create_gauge(name: str, description: str) -> Gauge:
        return Gauge(f"curation_{name}", description, ("run", "step")).set_default_tags({"run": run_id})

    completed = create_gauge("tasks_done", "Completed tasks of a stage.")
    tasks = create_gauge("tasks", "Tasks of a stage.")
    rows = create_gauge("step_rows", "Rows that reached a step.")
    seconds = create_gauge("step_seconds", "A step's share of the wall-clock time.")

    def report_progress(label: str, done: int, due: int) -> None:
        progress(label, done, due)
        stage = runner.stage_progress
        completed_count, task_count = (len(stage.completed_tasks), len(stage.row_counts)) if stage else (done, due)
        completed.set(completed_count, tags := {"step": label.partition(":")[0]})
        tasks.set(task_count, tags)
        for key, stats in list(runner.step_stats.items()) if completed_count == 0 else ():
            rows.set(stats.rows_in, {"step": key})
            seconds.set(stats.seconds, {"step": key})

    return report_progress
