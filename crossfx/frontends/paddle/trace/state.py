from typing import Any

from crossfx.frontends.paddle.model import PaddleModel


def SavedState(members: PaddleModel) -> Any:
    return PaddleModel(members.subject).preserved()
