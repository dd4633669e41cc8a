"""Goes back to a checkpoint when a scalar turns non-finite or spikes, and skips the batches if it does so again.

Every decision is written to the run before it is carried out, and follows only from what the run holds. So a kill at
any point changes nothing.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from . import _native
from ._arguments import name_of, whole
from ._errors import GuardError, UsageError, warn
from ._state import decode_config, encode_config

_NOTE, _SERIES = "rollbacks", "guard/"
# A bad gradient shows in the loss a step later, when the newest checkpoint may hold its update already.
_KEPT = 2
_UNSEEN_STEPS = 1000


@dataclass(frozen=True)
class Guard:
    """Rolls a training loop back when the scalar `name` is not finite or spikes.

    Attributes:
        spike: a spike lies more than this many spreads above the highest recent value. The spread is the distance
            from the median to that highest value. With None, only a NaN or an infinity is a fault.
        window: how many values count as recent.
        max_rollbacks: how often the run may go back, in all its attempts. One bad batch takes two.
    """

    name: str
    _: KW_ONLY
    spike: float | None = _native.Spikes.SPREADS
    window: int = _native.Spikes.WINDOW
    max_rollbacks: int = 20

    def __post_init__(self) -> None:
        name_of(self.name, "the name of a guard's scalar")
        whole(self.window, "window", 2, 100_000)
        whole(self.max_rollbacks, "max_rollbacks")
        if self.spike is not None and not (isinstance(self.spike, int | float) and self.spike > 0):
            raise UsageError(f"spike must be a number of spreads above 0, or None, not {self.spike!r}")


@dataclass(frozen=True, kw_only=True)
class Rollback:
    """A fault at `step`, for which a guard went back to `to_step`, perhaps several times.

    Attributes:
        cause: "data" if the same batches led to a fault again, and else "transient".
        skipped: the `epoch` and `position` of each batch that is passed over since.
        fault: what the guard saw, such as "loss was nan".
    """

    step: int
    to_step: int
    cause: Literal["data", "transient"]
    skipped: list[dict[str, int]]
    fault: str


def as_guard(guard: str | Guard | None) -> Guard | None:
    if not isinstance(guard, str | Guard | None):
        raise UsageError(f'guard must be a scalar\'s name, such as "loss", or a lastgood.Guard, not {guard!r}')
    return Guard(guard) if isinstance(guard, str) else guard


def rollbacks(books: _native.Books) -> list[Rollback]:
    return [Rollback(**{name: it[name] for name in Rollback.__annotations__}) for it in _read(books)]


def _read(books: _native.Books) -> list[dict[str, Any]]:
    return list(decode_config(node)) if (node := books.note(_NOTE)) else []


class Guarding:
    """A guard at work on one run. Every rank makes the same calls."""

    def __init__(self, run: Any, guard: Guard) -> None:
        self._run, self._guard, self._books, self.name = run, guard, run._progress.books, guard.name
        self._spikes = _native.Spikes(guard.window, guard.spike or math.inf)
        self._unseen: int | None = 0
        self.fault: str | None = None
        self._books.keep_at_least(_KEPT)

    def destination(self) -> int | None:
        """Return the step that a rollback under way must resume from."""
        return next((it["to_step"] for it in _read(self._books)[-1:] if it["due"]), None)

    def resumed(self, step: int) -> None:
        """Finish a rollback that is under way, and recall the values up to this step."""
        guard, noted = self._guard, _read(self._books)
        if noted and noted[-1]["step"] > step:
            self._books.stop_comparing()
        if noted and noted[-1]["due"]:
            if noted[-1]["marks"]:
                self._run._progress.loader._ledger.skip_each(map(tuple, noted[-1]["marks"]))
            # Every rank must have read it before it changes.
            self._run._any(False)
            self._write([*noted[:-1], {**noted[-1], "due": False}])
        self._spikes, self.fault = _native.Spikes(guard.window, guard.spike or math.inf), None
        for value in self._books.last(_SERIES + guard.name, guard.window, (0, step), self._run.rank, None):
            self._spikes.take(value)

    def take(self, step: int, value: float) -> None:
        """Judge a value of the step that is under way."""
        self._unseen = None
        if not math.isfinite(value):
            self.fault = f"{self.name} was {value}"
        elif self._spikes.take(value) is not None:
            self.fault = f"{self.name} leapt to {value:.4g}"
        else:
            self._books.log(step, [(_SERIES + self.name, value)])

    def step_ended(self, last: bool) -> None:
        if self._unseen is not None and self._run.rank == 0:
            self._unseen += 1
            if last or self._unseen == _UNSEEN_STEPS:
                self._unseen = None
                warn([f"the guard has seen no value of {self.name!r}, so it guards nothing; check the name"])

    def decide(self, step: int) -> None:
        """Note how to answer a fault that some rank has met at `step`. A resume from `destination` must follow."""
        refusal = None
        if self._run.rank == 0:
            noted = _read(self._books)
            try:
                noted = self._answer(noted, step, self.fault or f"{self.name} was bad on another rank")
            except GuardError as error:
                # The faults that the run has not got past were not transient, though nothing was skipped for them.
                refusal, noted = error, [it | {"cause": "data"} if it["step"] >= step else it for it in noted]
            self._write(noted)
        if self._run._any(refusal is not None):
            raise refusal or GuardError(f"the guard cannot get past step {step}; rank 0 says why")
        # After a collective call, the ranks on other hosts see the note too.
        self._run._native.on_rank_zero(lambda: None)
        if self._run.rank == 0:
            latest = _read(self._books)[-1]
            then = f"skip {len(latest['skipped'])} of the batches" if latest["skipped"] else "repeat the same batches"
            fault = self.fault or "a rank met a fault"
            warn([f"{fault} at step {step}; going back to step {latest['to_step']}, to {then}"])

    def _answer(self, noted: list[dict[str, Any]], step: int, reason: str) -> list[dict[str, Any]]:
        advice = f"`lastgood rerun {self._run.path} --step {step} --trace -- COMMAND` shows where it comes from"
        if (done := sum(it["tries"] for it in noted)) >= self._guard.max_rollbacks:
            raise GuardError(
                f"{reason} at step {step}, and the run has used up its {done} rollbacks. The cause may be the learning "
                f"rate or the code, and not a batch; {advice}. To go on regardless, raise the Guard's max_rollbacks"
            )
        kept = [own for own in self._run.steps() if own < step]
        if not kept:
            raise GuardError(f"{reason} at step {step}, and there is no checkpoint before it; {advice}")
        fault: dict[str, Any] = {"step": step, "first": step, "tries": 0, "cause": "transient", "fault": reason}
        fault |= {"skipped": [], "marks": [], "attempt": self._run.attempts()[-1].id}
        if noted and noted[-1]["first"] <= step <= noted[-1]["step"]:
            noted, fault = noted[:-1], noted[-1]
            # The step's own batches first. Then ever more on both sides, since an update shows only afterwards.
            reach = 2 ** (fault["tries"] - 2) if fault["tries"] > 1 else 0
            first = max(step - reach, kept[0] + 1)
            places = [[it["epoch"], it["position"]] for own in range(first, step + 1) for it in self._run.batches(own)]
            if not places:
                raise GuardError(
                    f"{reason} at step {step} again, and there is no batch to skip; put a lastgood.torch.Loader at "
                    f"the top level of the state. {advice}"
                )
            ahead = max(reach - 1, 0) * len(self._run.batches(step))
            places += [[places[-1][0], places[-1][1] + more] for more in range(1, ahead + 1)]
            skipped = [*fault["skipped"], *({"epoch": epoch, "position": position} for epoch, position in places)]
            fault |= {"first": min(first, fault["first"]), "cause": "data", "marks": places}
            fault["skipped"] = sorted(skipped, key=lambda it: (it["epoch"], it["position"]))
        to_step = max((own for own in kept if own < min(fault["first"], step - 1)), default=kept[0])
        return [*noted, {**fault, "tries": fault["tries"] + 1, "to_step": to_step, "due": True}]

    def _write(self, noted: list[dict[str, Any]]) -> None:
        self._books.set_note(_NOTE, encode_config(noted))
