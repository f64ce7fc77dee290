"""The last line of every screen: the keys that work now, each of which a click presses.

Textual's footer mounts a widget per key whenever the focus moves, which delays each new screen.
"""

from rich.style import Style
from rich.text import Text
from textual import events
from textual.widget import Widget


class KeyBar(Widget):
    ALLOW_SELECT = False

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Text:
        keys: dict[str, Text] = {}
        for _, binding, _, _ in self.screen.active_bindings.values():
            if binding.show and binding.action not in keys:
                key = self.app.get_key_display(binding), "bold blue"
                text = keys[binding.action] = Text.assemble(key, " ", binding.description)
                text.stylize(Style(meta={"key": binding.key}))
        return Text("  ").join(keys.values())

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)
