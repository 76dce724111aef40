"""Ray nodes as local processes without agents, which would cost several CPU-seconds for each node.

Run as a module, it executes the `ray` command line that follows it.
"""

import sys
from typing import Any

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.scripts.scripts import cli

from curation.ray_internals import omit_helper_processes


class LocalProvider(FakeMultiNodeProvider):
    def _create_node_with_resources_and_labels(self, *arguments: Any) -> None:
        with self.lock, omit_helper_processes():
            super()._create_node_with_resources_and_labels(*arguments)


if __name__ == "__main__":
    with omit_helper_processes(starts_autoscaler=True):
        cli(sys.argv[2:])
