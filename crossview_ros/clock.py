"""The one judge of stamps. It tells a late message, a corrupt stamp, a topic on another clock and a jump apart."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

from crossview_ros.measurements import Fix
from crossview_ros.problems import Problems

MAX_SKEW_NS = 5 * 10**9  # between topics on one clock
MAX_REORDER_NS = 10**9  # within one topic
MAX_PAUSE_NS = 60 * 10**9  # the estimate is carried across a shorter gap
STUCK_REPEATS = 20
MAX_FIX_LEAD_NS = 1_500_000_000  # a fix cannot come before its time, and odometry is not this late; images may be
STEADY_NS, STEADY_SPREAD_NS = 10**9, 400_000_000  # a gap that keeps within the second for the first is an offset


class Rank(IntEnum):
    """Where clocks differ, the topic that is harder to do without is believed."""

    IMAGE = 0
    ODOMETRY = 1
    FIX = 2


@dataclass
class _Stream:
    rank: Rank
    accepted_ns: deque[int] = field(default_factory=lambda: deque(maxlen=32))
    repeats: int = 0
    stray_ns: tuple[int, int] | None = None  # the first and the newest of a run of stamps that are out of step
    overruled: bool = False  # whether a higher rank has stayed in step during that run


class Clock:
    def __init__(self, problems: Problems, on_jump: Callable[[], object]) -> None:
        self.now_ns: int | None = None
        self._problems, self._on_jump = problems, on_jump
        self._streams: dict[str, _Stream] = {}
        self._leader = ""
        self._heard_ns: dict[str, int] = {}  # the newest stamp of each topic but the fixes', whether admitted or not
        self._fix_offset_ns = 0
        self._fix_gap: tuple[int, int] | None = None  # the first stamp and the gap of a run of fixes that are off
        self._others_ran = False  # whether another topic has moved on since the last fix

    def admit_fix(self, topic: str, fix: Fix) -> Fix | None:
        """The fix on the robot's clock. Receivers stamp in GPS time or UTC, whatever the robot's computer keeps."""
        offset_ns, others_ran, self._others_ran = self._fix_offset_ns, self._others_ran, False
        heard_ns = sorted(self._heard_ns.values(), key=lambda stamp_ns: abs(fix.stamp_ns - offset_ns - stamp_ns))
        gap_ns = fix.stamp_ns - heard_ns[0] if heard_ns and others_ran and fix.stamp_ns else offset_ns
        lead_ns = MAX_FIX_LEAD_NS if Rank.ODOMETRY in {each.rank for each in self._streams.values()} else MAX_SKEW_NS
        needed_ns = 0 if -MAX_SKEW_NS <= gap_ns <= lead_ns else gap_ns
        in_step = -MAX_FIX_LEAD_NS <= gap_ns - offset_ns <= lead_ns if offset_ns else not needed_ns
        in_step &= abs(gap_ns - offset_ns) <= abs(gap_ns)  # or the stamps have been mended
        # One topic's word is enough for leap seconds. For more, it may be that topic's own clock that is wrong.
        witnessed = abs(gap_ns) < MAX_PAUSE_NS or (len(heard_ns) > 1 and abs(heard_ns[0] - heard_ns[1]) < MAX_SKEW_NS)
        if in_step or not witnessed:
            self._fix_gap = None if others_ran else self._fix_gap
        elif self._fix_gap is None or abs(gap_ns - self._fix_gap[1]) > STEADY_SPREAD_NS:
            self._fix_gap = fix.stamp_ns, gap_ns
        elif fix.stamp_ns - self._fix_gap[0] >= STEADY_NS:
            self._realign_fixes(topic, needed_ns)
        if self._fix_gap and self._fix_gap[0] < fix.stamp_ns < self._fix_gap[0] + MAX_SKEW_NS:
            return None
        fix = replace(fix, stamp_ns=fix.stamp_ns - self._fix_offset_ns)
        return fix if self.admit(topic, Rank.FIX, fix.stamp_ns) else None

    def _realign_fixes(self, topic: str, gap_ns: int) -> None:
        whole_ns = round(gap_ns, -9)  # time scales differ by whole seconds
        offset_ns = whole_ns if abs(gap_ns - whole_ns) < STEADY_SPREAD_NS else gap_ns
        self._fix_offset_ns, self._fix_gap = offset_ns, None
        if self._leader == topic:  # the estimate has been on the receiver's clock
            self._on_jump()
            self._forget_stamps()
        self._streams.pop(topic, None)
        text = (
            f"its stamps are {abs(offset_ns) / 1e9:.1f} s {'ahead of' if offset_ns > 0 else 'behind'} the other topics'"
        )
        if offset_ns:
            self._problems.report(topic, "offset", f"{text}, which is allowed for; stamp every topic with one clock")
        else:
            self._problems.clear(topic, "offset")

    def admit(self, topic: str, rank: Rank, stamp_ns: int) -> bool:
        """Whether this stamp is new and on the robot's clock."""
        stream = self._streams.setdefault(topic, _Stream(rank))
        if rank is not Rank.FIX and stamp_ns not in (0, self._heard_ns.get(topic)):
            self._heard_ns[topic], self._others_ran = stamp_ns, True
        if not self._in_step(stream, stamp_ns):
            if not self._confirms_jump(stream, stamp_ns):
                return self._refuse(topic, stream, stamp_ns)
            self._jump(stamp_ns)
        elif stamp_ns in stream.accepted_ns or not stamp_ns:  # zero is a driver that does not stamp, not a clock
            stream.repeats += 1
            if stream.repeats >= STUCK_REPEATS:
                self._problems.report(topic, "clock", f"every stamp is {stamp_ns / 1e9:.3f} s; stamp each message")
            return False
        stream.accepted_ns.append(stamp_ns)
        stream.stray_ns, stream.repeats = None, 0
        for other in self._streams.values():
            other.overruled |= other.rank < rank
        if self.now_ns is None or stamp_ns > self.now_ns:
            self.now_ns, self._leader = stamp_ns, topic
        self._problems.clear(topic, "clock")
        return True

    def _in_step(self, stream: _Stream, stamp_ns: int) -> bool:
        if stream.accepted_ns and stamp_ns < stream.accepted_ns[-1] - MAX_REORDER_NS:
            return False
        return self.now_ns is None or abs(stamp_ns - self.now_ns) <= MAX_SKEW_NS

    def _confirms_jump(self, stream: _Stream, stamp_ns: int) -> bool:
        """One odd stamp never moves the clock. A second witness does, or a lasting run that nothing outranks."""
        if stream.stray_ns and 0 < stamp_ns - stream.stray_ns[1] <= MAX_PAUSE_NS:
            stream.stray_ns = stream.stray_ns[0], stamp_ns
        else:
            stream.stray_ns, stream.overruled = (stamp_ns, stamp_ns), False
        run_ns = stamp_ns - stream.stray_ns[0]
        others = [other for other in self._streams.values() if other is not stream and other.accepted_ns]
        outranks = all(other.rank < stream.rank for other in others)
        if not stream.accepted_ns:
            return outranks and run_ns > 0
        if not others:
            return run_ns > 0
        witnesses = (other.stray_ns[1] for other in others if other.stray_ns)
        if stamp_ns > 0 and any(abs(stamp_ns - witness_ns) <= MAX_SKEW_NS for witness_ns in witnesses):
            return not stream.overruled
        return run_ns > MAX_SKEW_NS and not stream.overruled

    def _jump(self, stamp_ns: int) -> None:
        assert self.now_ns is not None
        if not 0 < stamp_ns - self.now_ns <= MAX_PAUSE_NS:
            text = f"stamps went from {self.now_ns / 1e9:.1f} s to {stamp_ns / 1e9:.1f} s; starting afresh"
            self._problems.report("clock", "jump", text)
            self._problems.clear("clock", "jump")
            self._on_jump()
        self._forget_stamps()

    def _forget_stamps(self) -> None:
        for stream in self._streams.values():  # a topic that stays behind has no vote to move the clock back
            stream.accepted_ns.clear()
            stream.stray_ns = None
        self.now_ns = None

    def _refuse(self, topic: str, stream: _Stream, stamp_ns: int) -> bool:
        assert self.now_ns is not None
        gap_ns = self.now_ns - stamp_ns
        text = f"stamp {stamp_ns / 1e9:.1f} s is {abs(gap_ns) / 1e9:.1f} s {'behind' if gap_ns > 0 else 'ahead of'} "
        text += f"{self._leader} ({self.now_ns / 1e9:.1f} s), so the message is dropped"
        if stream.accepted_ns and stream.stray_ns == (stamp_ns, stamp_ns):
            self._problems.report(topic, "stamp", text)
            self._problems.clear(topic, "stamp")
        elif stream.accepted_ns and not stream.overruled:
            pass  # a jump that awaits its witness
        elif not stream.accepted_ns and self._may_be_fix_offset(stream, stamp_ns):
            pass  # it is reported once that is known
        elif stream.rank is Rank.IMAGE and stamp_ns:
            remedy = f"use one clock, or add {gap_ns / 1e9:.2f} to robot.camera_time_offset_s"
            self._problems.report(topic, "clock", f"{text}; {remedy}")
        else:
            self._problems.report(topic, "clock", f"{text}; stamp every topic with one clock")
        return False

    def _may_be_fix_offset(self, stream: _Stream, stamp_ns: int) -> bool:
        """The first fix may have set the clock, and be moved to this topic's in a moment."""
        if stream.rank is Rank.FIX:
            return self._fix_gap is not None
        young = stream.stray_ns is not None and 0 < stamp_ns < stream.stray_ns[0] + 3 * STEADY_NS
        return young and self._streams[self._leader].rank is Rank.FIX
