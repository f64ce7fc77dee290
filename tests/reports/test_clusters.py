"""Items are clustered by their prompt's image, and else by their prompt."""

from rmtui.data.dataset import Entry
from rmtui.items import Image, Item, Message
from rmtui.store.database import Store, migrations
from rmtui.store.items import save_items


def drawn(row, *prompt):
    """Its responses are two images of its own."""
    responses = [(Image(f"{row}{side}.png", f"{row}{side}"),) for side in "ab"]
    messages = [Message("system", ("Be brief.",)), Message("user", prompt)]
    return Item.from_source(row, messages, responses, chosen=[0])


def test_images_in_responses_make_no_clusters():
    items = [drawn(row, f"Draw {row % 8}.") for row in range(200)]
    assert len({item.cluster for item in items}) == 8
    assert [Entry.of(item).cluster for item in items] == [item.cluster for item in items]
    assert drawn(0, Image("photo.png", "photo"), "Edit it.").cluster == "photo"


def test_an_older_store_gets_the_same_clusters(tmp_path):
    prompts = [("Draw.",), ('A "猫"\n🐈 \\ é', "/"), (Image("photo.png", "photo"), "Edit it.")]
    items = [drawn(row, *prompt) for row, prompt in enumerate(prompts)]
    with Store(tmp_path / "old.duckdb").write() as connection:
        save_items(connection, "data", items)
        connection.execute("UPDATE stored.items SET cluster = images[1]")
        connection.execute(migrations()[15])
        found = connection.execute('SELECT cluster FROM stored.items ORDER BY "row"').fetchall()
    assert found == [(item.cluster,) for item in items]
