"""The filters in force, each of which a click changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.style import Style
from rich.text import Text
from textual import events
from textual.widgets import Static

from rmtui.tui.texts import FAINT, one_line


@dataclass(frozen=True)
class Chip:
    key: str
    label: str
    value: str
    action: str


class FilterBar(Static):
    _chips: Sequence[Chip] = ()

    def show(self, chips: Sequence[Chip]) -> None:
        """A line may break between two chips, but not within one."""
        self._chips, width = chips, self.app.size.width - self.styles.gutter.width
        lines: list[Text] = []
        for chip in chips:
            part = Text.assemble((chip.key, "bold blue"), " ", (chip.label, FAINT))
            if chip.value:
                value = one_line(chip.value, "bold")
                value.truncate(32, overflow="ellipsis")
                part.append(" ").append_text(value)
            part.stylize(Style(meta={"action": chip.action}))
            if lines and lines[-1].cell_len + 2 + part.cell_len <= width:
                lines[-1].append("  ").append_text(part)
            else:
                lines.append(part)
        self.update(Text("\n").join(lines))

    def on_resize(self) -> None:
        self.show(self._chips)

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            await self.screen.run_action(action)
