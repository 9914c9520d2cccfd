"""Python's protocols, for the classes that share them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from typing_extensions import Self

_Item = TypeVar("_Item")


class Closing:
    """Leaving a `with` block calls close()."""

    __slots__ = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self: Any, error_type: object, *_: object) -> None:
        self.close()


class Receiving(Closing, Generic[_Item]):
    """`for` and `async for` give `_decode` of what `_receive` gives, until that is None."""

    __slots__ = ()

    def __iter__(self) -> Self:
        return self

    def __next__(self: Any) -> _Item:
        if (received := self._receive(None)) is None:
            raise StopIteration
        item: _Item = self._decode(received)
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self: Any) -> _Item:
        if (received := await self._receive_async(None)) is None:
            raise StopAsyncIteration
        item: _Item = self._decode(received)
        return item
