"""Synthetic queries on known subjects, for the steps that embed rows."""

import random

import curation
from tests.helpers.encoders import write_static_encoder
from tests.helpers.jobs import write_rows

SUBJECTS = {
    "coral": "reef bleaching algae polyp lagoon atoll plankton salinity",
    "quasar": "galaxy redshift nebula pulsar telescope supernova photon spectrum",
    "insulin": "glucose diabetes pancreas hormone obesity metformin glucagon receptor",
    "glacier": "moraine permafrost meltwater iceberg snowfall crevasse fjord tundra",
}


def build_queries(count, seed=0):
    """Return `count` log rows, each from its own user, that take the subjects in turn."""
    generator, rows = random.Random(seed), []
    for index in range(count):
        subject = list(SUBJECTS)[index % len(SUBJECTS)]
        words = generator.sample(SUBJECTS[subject].split(), 3)
        query = f"How does {subject} {' '.join(words)} affect {subject}, case {seed}x{index}?"
        rows.append({"query": query, "user_id": f"user-{seed}-{index}", "subject": subject, "score": index})
    return rows


def write_encoder(directory, *texts):
    return write_static_encoder(directory / "encoder", [*SUBJECTS, *SUBJECTS.values(), *texts])


def run_steps(directory, rows, steps, settings, **arguments):
    """Run only `steps` on `rows`, in the store `directory`/store."""
    log = write_rows(directory / "log.jsonl", rows)
    overrides = {"datasets.queries.steps": steps, "input.keep": ["subject", "score"]} | settings
    return curation.run("queries", log, out=directory / "store", set=overrides, **arguments)
