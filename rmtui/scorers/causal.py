"""The base of the scorers that run on a GGUF model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

from rmtui.data.images import open_image
from rmtui.errors import InputError
from rmtui.events import Note
from rmtui.items import Image, Item, Message
from rmtui.kernels.advice import check_tile
from rmtui.kernels.arithmetic import refuse_rounding, why_rounded
from rmtui.kernels.chat import Chat, Prompt
from rmtui.kernels.devices import ROUNDED
from rmtui.kernels.label_reading import LabelReading
from rmtui.kernels.llama_backend import LlamaBackend
from rmtui.kernels.requests import Counters, Output, Picture, Request, Tile
from rmtui.places import cache_folder, image_cache_bytes
from rmtui.scorers.head_reading import ending_for, template_for
from rmtui.scorers.identity import describe
from rmtui.scorers.planned import ItemPlan, PlannedScorer, parts_of, turn_of
from rmtui.scorers.proof import open_proven_device
from rmtui.scorers.spec import Setup
from rmtui.store.disk_cache import DiskCache

CausalPlan = ItemPlan[Request, Output]


@lru_cache(maxsize=4096)
def _decodes(image: Image) -> bool:
    try:
        open_image(image)
    except InputError:
        return False
    return True


class CausalScorer(PlannedScorer[Request, Output]):
    def __init__(self, setup: Setup) -> None:
        device, (note, *notes) = open_proven_device(setup.spec.device, setup.spec.arithmetic)
        if device.arithmetic == ROUNDED and setup.spec.arithmetic is None:
            for bundle in setup.bundles:
                refuse_rounding(bundle, device)
            notes.append(Note(why_rounded(device)))
        size, loaded = image_cache_bytes(), setup.loaded
        self.open_engine = partial(
            LlamaBackend,
            device=device,
            reuse=setup.spec.reuse,
            counters=loaded.counters if loaded else Counters(),
            cache=DiskCache(cache_folder() / "tiles.sqlite", size) if size else None,
            memory_caps=loaded.placement.memory_caps if loaded else list(setup.memory_caps),
        )
        self.engine: LlamaBackend = loaded or self.open_engine(setup.bundle)
        about = describe(setup, device, note.text, self.engine.versions)
        about = replace(about, notes=[*about.notes, *notes])
        super().__init__(setup, about, self.engine)
        self._check_tile = cache(partial(check_tile, self.engine.placement))
        self.plans_ahead = not self.engine.layout.cut_by_mtmd
        self.chat = Chat(
            setup.bundle,
            self.engine.arrange,
            image_size=setup.spec.image_size,
            pixel_budget=setup.recipe.pixel_budget,
            bos=setup.recipe.bos,
            variables=setup.recipe.template_args,
            template=template_for(setup),
            separator=setup.recipe.separator,
            ending=ending_for(setup),
        )

    def render(
        self,
        messages: Sequence[Message],
        reply: str | None = None,
        end: str = "",
        tools: Sequence[str] = (),
    ) -> Prompt:
        turns = [turn_of(message, parts_of(message)) for message in messages]
        prompt = self.chat.render(turns, reply=reply, end=end, tools=tools)
        if any(isinstance(part, Picture) for turn in turns for part in turn.parts):
            self._check_tile(max(u.n_tokens for u in prompt.units if isinstance(u, Tile)))
        return prompt

    def read_labels(
        self, messages: Sequence[Message], labels: Sequence[str], tools: Sequence[str] = ()
    ) -> tuple[LabelReading, Prompt]:
        """How each label's probability is read, and the prompt up to where the labels begin."""
        answers = [self.render(messages, self.recipe.prefill + n, tools=tools) for n in labels]
        reading = LabelReading([answer.units for answer in answers])
        text = answers[0].text.removesuffix(labels[0]).rstrip(" ")
        return reading, replace(answers[0], text=text, units=reading.stem)

    def count(self, items: Sequence[Item]) -> list[str]:
        """A run finds a damaged image when it wants the pixels. A dry run must look."""
        damaged = {image for item in items for image in item.images if not _decodes(image)}
        sound = [item for item in items if damaged.isdisjoint(item.images)]
        return [*super().count(sound), *["failed"] * (len(items) - len(sound))]
