"""Simulated hosts on a simulated fabric, for the RDMA check. No perftest runs here.

It acts out the product's own requests and command lines, in the words of perftest's source.
"""

import base64
import copy
import json
from collections import Counter, defaultdict

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import REPLIED
from ansible_collections.gpufleet.ops.plugins.plugin_utils._rdma.check import check_rdma
from ansible_collections.gpufleet.ops.plugins.plugin_utils._rdma.survey import PROBE_MODULE
from tests.support import platforms
from tests.support.options import options_of
from tests.support.scripted_fleet import UNREACHABLE, ScriptedFleet

BANNER = "                    RDMA_Write BW Test\n"
TITLES = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n"
NO_ANSWER = " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\n"
PARTNER_LEFT = " Failed to exchange data between server and clients\n"
NO_MEMORY = "Couldn't allocate MR\nfailed to create mr\n Couldn't create IB resources\n"
EFFICIENCY = 0.97


def flags(command):
    """As {"ib-dev": "mlx5_0", "report_gbits": ""}."""
    return dict(word[2:].partition("=")[::2] for word in command if word.startswith("--"))


class WiredFleet(ScriptedFleet):
    """Hosts h0, h1, … of one shape. A port is (host, device). Set the attributes to make faults."""

    def __init__(self, count, shape="DGX H100", rack_size=None):
        hosts = [f"h{number}" for number in range(count)]
        variables = {host: {"gpu_address": host} for host in hosts}
        for number, host in enumerate(hosts):
            if rack_size:
                variables[host]["gpu_rack"] = f"rack{number // rack_size}"
        super().__init__(hosts, variables=variables)
        self.shapes = dict.fromkeys(hosts, platforms.WITH_A_FABRIC[shape])
        self.perftests = {
            host: {"path": "/bin/bw", "cuda": True, "dma_buf": True} for host in hosts
        }
        self.edits = {}  # by host, a function that changes its survey
        self.silent = set()  # ports that are active and pass nothing
        self.sends = {}  # by port, the share of its rate at which it writes
        self.errors = {}  # by port, the counters that rise in each trial
        self.refuses = {}  # by host, the flags with which it gets no memory
        self.firewalled = set()
        self.busy_later = set()  # after the survey
        self.dies_later = set()
        self.is_cut = lambda one, other: False  # of two ports
        self.waves = []  # each has, by host, the turns that it was given
        self.said = []
        self._commands_at = {}  # of the last wave

    def check(self, check_mode=False, **options):
        options = options_of("rdma_check", **options)
        return check_rdma(options, self, self.said.append, check_mode=check_mode)

    def commands(self, host):
        commands = []
        for wave in self.waves:
            for jobs in wave.get(host, []):
                for job in jobs:
                    commands += job["commands"]
        return commands

    def run_module(self, module, arguments, *, forks=None, timeout=0, as_task=True):
        if module != PROBE_MODULE:
            return super().run_module(module, arguments)
        results = {}
        wave = {}
        for host, options in arguments.items():
            function, given = json.loads(base64.b64decode(options["request"]))
            if host in self.down or (function == "run_jobs" and host in self.dies_later):
                results[host] = dict(UNREACHABLE)
            elif function == "survey_host":
                results[host] = self._survey(host, given["options"])
            elif host in self.busy_later:
                results[host] = {"busy_with": ["python (pid 7)"], "turns": [], REPLIED: True}
            else:
                assert forks >= len(arguments)
                wave[host] = given["turns"]
        if wave:
            self.waves.append(wave)
            self._commands_at = _by_turn_and_address(wave)
        for host, turns in wave.items():
            replies = []
            for number, jobs in enumerate(turns):
                replies.append([self._reply(host, job, number, wave) for job in jobs])
            results[host] = {"busy_with": [], "turns": replies, REPLIED: True}
        return results

    def _survey(self, host, options):
        health = copy.deepcopy(platforms.checked(self.shapes[host], **options))
        gids = {}
        for nic in health["hardware"]["nics"]:
            nic["driver"] = "efa" if nic["link_layer"] == platforms.EFA else "mlx5_core"
            table = [{"index": 0, "address": "fe80::1", "kind": "IB/RoCE v1", "netdev": None}]
            if nic["link_layer"] == platforms.ETHERNET:
                index = 3 + 2 * (int(host[1:]) % 2)  # as after an address was added and removed
                table.append(dict(table[0], index=index, address="192.0.2.1", kind="RoCE v2"))
            gids[f"{nic['name']}:1"] = table
        survey = {
            "health": health,
            "has_driver": True,
            "gids": gids,
            "perftest": self.perftests[host],
            REPLIED: True,
        }
        self.edits.get(host, lambda survey: None)(survey)
        return survey

    def _reply(self, host, job, turn, wave):
        runs = []
        for command in job["commands"]:
            runs.append(self._run((host, command), turn, wave))
            if runs[-1]["exit_code"] != 0:
                break
        return {"runs": runs, "errors": self.errors.get((host, job["device"]), {})}

    def _run(self, own, turn, wave):
        is_client = "--" in own[1]
        partner = self._partner(own, turn)
        if partner is None or self.firewalled & {own[0], partner[0]}:
            if is_client:
                return {"log": f"Couldn't connect to {own[1][-1]}:20000\n", "exit_code": 1}
            return {"log": "* Waiting for client to connect... *\n", "exit_code": None}
        if self._gets_no_memory(*own):
            return {"log": NO_MEMORY, "exit_code": 1}
        if self._gets_no_memory(*partner):
            return {"log": BANNER + PARTNER_LEFT, "exit_code": 1}

        client, server = (own, partner) if is_client else (partner, own)
        gbit = self._gbit(client, server, turn, wave)
        if gbit is None:
            return {
                "log": BANNER + TITLES + (NO_ANSWER if is_client else PARTNER_LEFT),
                "exit_code": 1,
            }
        row = f" 262144     500000           0.00               {gbit:.2f} \t\t   0.180000\n"
        return {"log": BANNER + TITLES + row, "exit_code": 0}

    def _partner(self, own, turn):
        """The other command of this turn that has the same TCP address."""
        for host, command in self._commands_at[turn, _tcp_address(*own)]:
            if command is not own[1]:
                return host, command
        return None

    def _gets_no_memory(self, host, command):
        used = {flag for flag in flags(command) if flag.startswith("use_cuda")}
        return used in self.refuses.get(host, [])

    def _gbit(self, client, server, turn, wave):
        ports = [(host, flags(command)["ib-dev"]) for host, command in (client, server)]
        if self.silent.intersection(ports) or self.is_cut(*ports):
            return None
        rates = []
        for host, device in ports:
            by_name = {port.name: port for port in self.shapes[host].ports}
            # The ports of one adapter have one port's worth of PCIe between them.
            slots = Counter(by_name[job["device"]].address[:-2] for job in wave[host][turn])
            rates.append(by_name[device].gbit / slots[by_name[device].address[:-2]])
        return min(rates) * EFFICIENCY * self.sends.get(ports[0], 1)


def _by_turn_and_address(wave):
    commands = defaultdict(list)
    for host, turns in wave.items():
        for turn, jobs in enumerate(turns):
            for job in jobs:
                for command in job["commands"]:
                    commands[turn, _tcp_address(host, command)].append((host, command))
    return commands


def _tcp_address(host, command):
    port = next(word for word in command if word.startswith("--port="))
    return command[-1] if "--" in command else host, port
