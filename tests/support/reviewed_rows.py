"""Rows with every kind of label, and reviewers' opinions of them."""

from rmtui.items import text_of
from rmtui.store.loading import StoredRun
from rmtui.store.reviews import Review, save_reviews
from rmtui.store.runs import find_run

PAIRS = [
    {"prompt": f"Say {n}.", "chosen": "a" * (1 + n % 3), "rejected": "bb", "topic": f"t{n % 2}"}
    for n in range(8)
]
OWN = [
    *PAIRS,
    {"prompt": "Rank.", "responses": ["x", "yyy", "zz"], "gold": [1, 2, 3]},
    {"prompt": "No label.", "responses": ["u", "vv"]},
    {"prompt": "A tie.", "responses": ["s", "tt"], "gold": [1, 1]},
]
OPINIONS = {
    0: [["bb"]],
    2: [["aaa"]],
    3: [[]],
    5: [["bb"], ["aaa"]],
    6: [["bb"], ["bb"], ["a"]],
    8: [["yyy"]],
    9: [["vv"]],
    10: [["s"]],
}


def review(store, name, opinions):
    """`opinions` has, by row, the texts that each reviewer prefers."""
    run = find_run(store, name)
    with store.write() as connection:
        for item in StoredRun(connection, run).items(opinions):
            texts = list(map(text_of, item.responses))
            given = enumerate([texts.index(text) for text in best] for best in opinions[item.row])
            save_reviews(connection, [Review.of(item, f"login{n}", best) for n, best in given])
