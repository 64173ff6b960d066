"""The end of a `destroy`: asks the cloud itself, since the state lacks what a killed `up` was creating."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pulumi.dynamic import CreateResult, DiffResult, UpdateResult

from servefit.plan.clouds.preflight import cause_of
from servefit.providers.base import Properties, StatelessProvider, fail
from servefit.providers.notices import Notice, NoticeKind, post


@dataclass(frozen=True)
class Stray:
    """A cluster or pool that is surely the stack's."""

    label: str
    remove: Callable[[], None]  # returns once it is gone


class SweepProvider(StatelessProvider):
    """Takes the stack's `label`, and whatever a cloud's subclass needs."""

    def strays(self, props: Properties) -> Iterable[Stray]:
        raise NotImplementedError

    def left(self, props: Properties) -> Iterable[str]:
        """List all that has the label, but for the stored results."""
        raise NotImplementedError

    def create(self, props: Properties) -> CreateResult:
        return CreateResult(props["label"], props)

    def diff(self, _id: str, olds: Properties, news: Properties) -> DiffResult:
        """Never ask for a replacement, whose delete would sweep a stack that is up."""
        return DiffResult(changes=olds != news, replaces=[])

    def update(self, _id: str, _olds: Properties, news: Properties) -> UpdateResult:
        return UpdateResult(news)

    def delete(self, _id: str, props: Properties) -> None:
        label, stuck = props["label"], []
        try:
            for stray in self.strays(props):
                stuck += _remove(stray)
            left = stuck or list(self.left(props))
        except Exception as error:  # the clouds' clients share no narrower type
            if not stuck:  # a stack must stay destroyable without this look
                _tell(
                    "not-confirmed",
                    f"The cloud could not be asked what is left: {cause_of(error)} "
                    f"Look for the label {label} in its console.",
                )
                return
            left = stuck
        if left:
            fail(
                f"the cloud still has these with the label {label}, and they may bill: {'; '.join(left)}. "
                "Delete them in its console, then run `pulumi destroy` again."
            )
        _tell(
            "nothing-left", f"The cloud lists nothing more with the label {label}, apart from stored results."
        )


def _remove(stray: Stray) -> list[str]:
    print(f"Deleting {stray.label}, which Pulumi's state does not hold.")
    try:
        stray.remove()
    except Exception as error:
        return [f"{stray.label} ({cause_of(error).rstrip('.')})"]
    return []


def _tell(kind: NoticeKind, message: str) -> None:
    print(message)
    post(Notice(kind, message))
