"""A run with settings and a journal but no supervisor, for which the real moves are planned."""

from contextlib import contextmanager
from unittest import mock

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import link, nodes
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Journal
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from tests.support.scripted_agents import GPUS, ScriptedSsh
from tests.support.scripted_run import ScriptedRun
from tests.support.virtual_time import run_in_virtual_time


class StoredRun(ScriptedRun):
    """It is stored under XDG_STATE_HOME at once."""

    def __init__(self, hosts, spares):
        super().__init__(None, hosts, spares)
        folder = RunFolder(self._settings["name"])
        folder.path.mkdir(parents=True)
        folder.write_settings(self._settings)
        folder.write(Journal(folder.name, "0a0a0a0a", {}, gpus_per_node=GPUS))

    @contextmanager
    def answering(self):
        """Within it, the run's hosts and spares have scripted agents."""
        run = self

        class ScriptedLink(link.Link):
            async def _connect(self):
                return ScriptedSsh(run, run.hosts[self.host])

        with (
            mock.patch.object(nodes, "Link", ScriptedLink),
            mock.patch("asyncio.run", run_in_virtual_time),
        ):
            yield
        assert not self.broken
