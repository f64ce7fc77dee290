"""The back end of CLIP and SigLIP: the cosine between an image's and a text's embeddings."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from rmtui.bundle import ENCODER, IMAGE_ENCODER, Bundle
from rmtui.errors import InputError
from rmtui.kernels.backend import RunEstimate
from rmtui.kernels.onnx_backend import OnnxBackend, Session, Tokens, by_trial
from rmtui.kernels.requests import Counters, Failure, Floats, Tile

Layout = Literal["stretch", "crop", "pad"]
_KEPT_EMBEDDINGS = 1 << 15
_PAIRS_AT_ONCE, _TRIAL_PAIRS = 64, 8


@dataclass(frozen=True)
class Preprocessing:
    """From an image to the tower's square of `side` pixels."""

    layout: Layout
    side: int
    shortest_edge: int
    """Before the middle is cropped."""
    resample: int
    mean: Sequence[float]
    std: Sequence[float]

    def pixel_values(self, image: Image.Image) -> Floats:
        if self.layout == "pad":
            pixels = self._padded(image)
        else:
            box = self._middle(*image.size) if self.layout == "crop" else None
            pixels = np.asarray(image.resize((self.side, self.side), self.resample, box))
        return ((pixels / 255 - self.mean) / self.std).transpose(2, 0, 1)[None].astype(np.float32)

    def _middle(self, width: int, height: int) -> tuple[float, float, float, float]:
        """What is left after resizing and cropping. A thin image resized whole would be huge."""
        sizes = [(n, int(self.shortest_edge * n / min(width, height))) for n in (width, height)]
        left, top, right, bottom = (
            ((new - self.side) // 2 + end) * old / new
            for end in (0, self.side)
            for old, new in sizes
        )
        return left, top, right, bottom

    def _padded(self, image: Image.Image) -> Floats:
        """On black. HPSv2 resizes a tensor, so nothing is rounded or clipped to 8 bits."""
        width, height = (max(1, round(n * (self.side / max(image.size)))) for n in image.size)
        bands = [band.convert("F").resize((width, height), self.resample) for band in image.split()]
        margins = [((self.side - n) // 2, (self.side - n + 1) // 2) for n in (height, width)]
        return np.pad(np.dstack([np.asarray(band) for band in bands]), [*margins, (0, 0)])


@dataclass(frozen=True)
class Pair:
    image: Tile
    ids: tuple[int, ...]

    @property
    def length(self) -> int:
        return len(self.ids)


class TwoTowerBackend:
    """It keeps its latest embeddings, so that an image or a text is encoded once."""

    def __init__(self, bundle: Bundle, device: str, *, reuse: bool = True) -> None:
        manifest = bundle.manifest
        assert manifest.vision and manifest.head
        settings = {key: value for key, value in manifest.vision.items() if key != "patches"}
        self._preprocessing, self._reuse = Preprocessing(**settings), reuse
        self._padding, self._context = manifest.head["padding"], manifest.context_length
        self._texts = OnnxBackend(Session(bundle.path(ENCODER), device), None)
        self.session = Session(bundle.path(IMAGE_ENCODER), device)
        self.device, self.versions = self.session.device, self._texts.versions
        self.counters, self._counted = Counters(), Counters()
        self._kept: OrderedDict[str | Tokens, Floats] = OrderedDict()
        self._seen: set[str | Tokens] = set()
        self._trial: list[Pair] = []

    def prefetch(self, pairs: Sequence[Pair]) -> None:
        """An image is decoded only once it is known to be needed."""

    def unload(self) -> None:
        """A session keeps its weights for as long as it lives."""

    def count(self, pairs: Sequence[Pair]) -> None:
        for pair in pairs:
            self._tally(self._counted, pair, self._seen if self._reuse else set())
        self._trial = self._trial or list(pairs[:_TRIAL_PAIRS])

    def estimate(self) -> RunEstimate:
        return by_trial(self.run(self._trial), self.counters, self._counted)

    def _tokens(self, ids: tuple[int, ...]) -> Tokens:
        filling = () if self._padding is None else (self._padding,) * (self._context - len(ids))
        return Tokens(ids + filling, (0,) * (len(ids) + len(filling)))

    def _tally(self, counters: Counters, pair: Pair, seen: set[str | Tokens]) -> None:
        text, image = self._tokens(pair.ids), pair.image
        counters.images_requested += 1
        counters.images_encoded += image.key not in seen
        sizes: dict[str | Tokens, int] = {text: text.length, image.key: image.n_tokens}
        counters.tokens_requested += sum(sizes.values())
        counters.tokens_evaluated += sum(size for key, size in sizes.items() if key not in seen)
        seen.update(sizes)

    def run(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float | Failure]]:
        step = _PAIRS_AT_ONCE if self._reuse else 1
        for start in range(0, len(pairs), step):
            yield from enumerate(self._cosines(pairs[start : start + step]), start)
            while len(self._kept) > (_KEPT_EMBEDDINGS if self._reuse else 0):
                self._kept.popitem(last=False)

    def _cosines(self, pairs: Sequence[Pair]) -> Iterator[float | Failure]:
        kept = self._kept
        keys = [(self._tokens(pair.ids), pair.image.key) for pair in pairs]
        seen = {key for both in keys for key in both if key in kept}
        texts = [text for text, _ in keys if text not in seen]
        with self.counters.timing():
            for index, embedding in self._texts.run(texts):
                kept[texts[index]] = _unit(np.array(embedding, np.float32))
        for pair, (text_key, image_key) in zip(pairs, keys, strict=True):
            self._tally(self.counters, pair, seen)
            try:
                if image_key not in kept:
                    kept[image_key] = self._embed(pair.image)
            except InputError as error:
                yield Failure(str(error))
                continue
            kept.move_to_end(text_key)
            kept.move_to_end(image_key)
            yield float(kept[text_key] @ kept[image_key])

    def embed(self, content: Tile | tuple[int, ...]) -> Floats:
        """An image, or a text's token ids, by itself."""
        if isinstance(content, Tile):
            return self._embed(content)
        ((_, embedding),) = self._texts.run([self._tokens(content)])
        return _unit(np.array(embedding, np.float32))

    def _embed(self, image: Tile) -> Floats:
        inputs = {"pixel_values": self._preprocessing.pixel_values(image.pixels())}
        with self.counters.timing():
            return _unit(self.session.run(inputs)[0])


def _unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)
