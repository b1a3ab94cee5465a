"""Reports a hang within a minute, and ends it when it has outlasted the run's own pauses.

A *pause* is a time in which no rank takes a step or begins a collective. It is a *hang* while no
rank visibly works either. Some way into each pause, the agents are asked to inspect their ranks.

    does a rank work?                  work.py
    who waits for whom?                waits.py
    whose fault is it?                 diagnosis.py
    how long may it last?              history.py
"""

from __future__ import annotations

from ..._common.findings import Finding
from ..._common.text import duration
from ..._training_log.crash_log import ECHOES
from .. import masking
from ..monitor import Delivery, Monitor, Scene
from ..policy import Ending
from ..vitals.protocol import shown_by
from . import history
from .diagnosis import Working, diagnosis_of, who_works
from .pause import Pause, SurvivedPauses
from .protocol import INSPECT_EVERY
from .record import Hang, StackGroup
from .waits import Waits
from .wording import FIXES, Account, health_of, long_pause, nccl_says
from .work import Activity

# Times are in seconds.
_REPORT_AFTER = 45
_LEAST_BEFORE_INSPECTING = 2
_IN_TOUCH = 3  # a host has reported within this time
_DYING_TAKES = 120  # ranks look busy while they abort on a timeout
# Shares of the time before a report.
_SHARE_BEFORE_INSPECTING = 0.2
_SHARE_JUDGED = 0.6
_SHARE_OF_STALL_TIMEOUT = 0.75  # by which a hang is reported, if that is sooner

_NCCL_LINES_KEPT = 60
# With these, the host that logged first may only have been waiting.
_VAGUE_CAUSES = ("stall", "unknown", *ECHOES)


class HangMonitor(Monitor):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._earlier = scene.journal.before(scene.attempt)
        self._latest: dict[str, Delivery] = {}  # by host
        self._pause: Pause | None = None
        self._judged_at = 0.0
        self._finding: Finding | None = None
        self._ending: Ending | None = None
        self._working: Working | None = None
        self._last_hung_at: float | None = None
        self._survived = SurvivedPauses(scene)
        self._clear()  # what an earlier supervisor found is found again if it holds

    def note(self, delivery: Delivery) -> None:
        self._latest[delivery.host] = delivery
        inspection = delivery.report["inspection"]
        if inspection and self._pause:
            window = _SHARE_JUDGED * self._report_after()
            self._pause.note(delivery.host, inspection, delivery.received_at, window)

    def findings(self, now: float) -> list[Finding]:
        still_for = self.scene.progress.still_for(now)
        if self._hears_all(now):
            self._survived.note((each.report for each in self._latest.values()), now)
        self._follow_pause(still_for, now)
        if self._pause and now - self._judged_at >= INSPECT_EVERY:
            self._judged_at = now
            self._judge(self._pause, now)
        return [self._finding] if self._finding else []

    def ending(self, now: float) -> Ending | None:
        return self._ending

    def explained(self, ending: Ending, now: float) -> Ending:
        if ending.cause not in _VAGUE_CAUSES or ending == self._ending:
            return ending
        if self._pause and self._finding is None and ending.cause == "stall":
            self._judge(self._pause, now, is_last_chance=True)

        hang = self.scene.attempt.hang
        if hang and self._was_hung(now) and not (self._working and ending.cause == "stall"):
            hang["cleared"] = False
            # A stopped process or a stale heartbeat has named its host for certain.
            named = ending.host if ending.cause == "stall" else None
            host = named or hang["host"] or ending.host
            return Ending(ending.cause, host, f"{ending.evidence} {hang['message']}")
        if self._working and ending.cause == "stall":
            rank, how = self._working
            return ending._replace(evidence=f"{ending.evidence} Rank {rank} still {how}.")
        return ending

    def _was_hung(self, now: float) -> bool:
        """Lately, and with no step since."""
        if self._last_hung_at is None or now - self._last_hung_at > _DYING_TAKES:
            return False
        return (self.scene.progress.last_step_at or 0) < self._last_hung_at

    # Pauses

    def _report_after(self) -> float:
        seconds: float = _REPORT_AFTER
        if not self.scene.progress.is_counted:
            # Its log is all that shows progress, and may do so seldom.
            longest = history.longest_pause([*self._earlier, self.scene.attempt])
            seconds = max(seconds, history.PAUSES_IN_A_LIMIT * longest)
        stall_timeout = self.scene.settings["stall_timeout"]
        if stall_timeout and self.scene.progress.is_under_way(self.scene.settings):
            return min(seconds, _SHARE_OF_STALL_TIMEOUT * stall_timeout)
        return seconds

    def _follow_pause(self, still_for: float, now: float) -> None:
        if self._pause and self._pause.is_over(still_for, now):
            self._pause = None
            self._working = None
            self._clear()
        too_brief = max(_LEAST_BEFORE_INSPECTING, _SHARE_BEFORE_INSPECTING * self._report_after())
        if self._pause is None and still_for >= too_brief:
            self._pause = Pause(began_at=now - still_for)
        pause = self._pause
        can_tell = pause is not None and not pause.has_old_observer
        self.scene.wants_inspections = can_tell and self.scene.settings["observe"]
        self.scene.wants_nccl_view_of = None
        first_host = self.scene.attempt.hosts[0]
        if pause and pause.do_all_wait_on(first_host):
            self.scene.wants_nccl_view_of = first_host

    def _hears_all(self, now: float) -> bool:
        if len(self._latest) < len(self.scene.attempt.hosts):
            return False
        return all(now - each.received_at < _IN_TOUCH for each in self._running())

    def _running(self) -> list[Delivery]:
        return [each for each in self._latest.values() if each.report["running"]]

    # Hangs

    def _judge(self, pause: Pause, now: float, *, is_last_chance: bool = False) -> None:
        """While a host is out of sight, what was found stands, and nothing more is concluded."""
        hosts = [each.host for each in self._running()]
        if not (self._hears_all(now) and pause.sees(hosts, now)):
            return
        if not all(each.report["ranks"] for each in self._running()):
            return  # the observer is not in them all
        ranks = pause.ranks_on(hosts)
        if not ranks:
            return

        waits = Waits(ranks)
        span = min(activity.span for activity in ranks.values())
        self._working = who_works(ranks, waits)
        if self._working:
            pause.last_work_at = now - span
            self.scene.progress.note_work(now)
            self._clear()
            self._warn_if_unusually_long(pause, ranks[self._working.rank], self._working, now)
            return
        report_after = self._report_after()
        is_due = now - pause.began_at >= report_after and span >= _SHARE_JUDGED * report_after / 2
        if not (is_due or (is_last_chance and span)):
            return

        host_of = {rank: activity.host for rank, activity in ranks.items()}
        exiting = set()
        for delivery in self._latest.values():
            for each in delivery.report["ranks"]:
                host_of[each["rank"]] = delivery.host
                if each["is_exiting"]:
                    exiting.add(each["rank"])
        diagnosis = diagnosis_of(ranks, waits, exited=host_of.keys() - ranks.keys())
        self._report(Account(diagnosis, ranks, waits, host_of, exiting), pause, now)

    def _warn_if_unusually_long(
        self, pause: Pause, activity: Activity, working: Working, now: float
    ) -> None:
        """An endless loop looks like work, and must not hold the GPUs unnoticed."""
        scene = self.scene
        paused_for = now - pause.began_at
        if paused_for < history.plain_limit([*self._earlier, scene.attempt]):
            return
        if scene.progress.is_counted and scene.progress.may_stall(scene.settings, now):
            self._finding = long_pause(activity, working, paused_for)

    def _report(self, account: Account, pause: Pause, now: float) -> None:
        sentences = [account.message()]
        shown = {host: shown_by(self._latest[host].report["vitals"]) for host in account.hosts}
        sentences += health_of(shown)
        if account.kind == "same" and not any(shown.values()):
            sentences.append("Their hosts show no fault.")
        if account.kind == "same" and pause.nccl_view:
            sentences.append(nccl_says(pause.nccl_view))
        message = " ".join(sentences)
        self._keep(account, message, pause.nccl_view or "")
        self._last_hung_at = now

        standstill = f"No progress for {duration(now - pause.began_at)}."
        limit = self._limit(account.place)
        if limit and now - pause.last_work_at >= limit:
            self._ending = Ending("stall", account.host, f"{standstill} {message}")
        if limit:
            standstill += f" The attempt is ended after {duration(limit)} without work."
        fix = FIXES[account.kind]
        self._finding = Finding(
            "rank_hung", f"{message} {standstill}", fix, "warning", account.host
        )

    def _limit(self, place: str) -> float | None:
        """None where progress.py alone decides on the end."""
        scene = self.scene
        if scene.settings["stall_timeout"] is not None:
            return None
        limit = history.default_limit(scene.attempt, self._earlier, place)
        scene.progress.extend_default_limit(limit)
        if scene.progress.is_counted and scene.progress.may_stall(scene.settings, self._judged_at):
            return limit
        return None

    def _keep(self, account: Account, message: str, nccl_view: str) -> None:
        secrets = masking.secrets_in(self.scene.settings["env"])

        def masked(text: str) -> str:
            return masking.masked(text, secrets)

        stacks: list[StackGroup] = []
        for group in account.stacks():
            stack = list(map(masked, group["stack"]))
            stacks.append({**group, "doing": masked(group["doing"]), "stack": stack})
        self.scene.attempt.hang = Hang(
            message=masked(message),
            host=account.host,
            place=masked(account.place),
            cleared=False,
            stacks=stacks,
            nccl_view=masked(nccl_view).splitlines()[:_NCCL_LINES_KEPT],
        )
        history.forget_old_stacks(self.scene.journal.attempts)

    def _clear(self) -> None:
        self._finding = None
        if self.scene.attempt.hang:
            self.scene.attempt.hang["cleared"] = True
