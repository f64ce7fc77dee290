"""Makes a head's input end as its trainer's did."""

from rmtui.errors import InputError
from rmtui.kernels.endings import Ending
from rmtui.kernels.tokenizer import load_tokenizer
from rmtui.scorers.spec import Setup


def ending_for(setup: Setup) -> Ending:
    manifest = setup.bundle.manifest
    head, named = manifest.head or {}, manifest.special_tokens
    read_at = setup.recipe.read_at or head.get("read_at", "last")
    if setup.recipe.kind != "head" or read_at == "last":
        return Ending()
    if read_at == "eos" and "eos_token" in named:
        return Ending(eos=named["eos_token"])
    if read_at == "before-padding":
        # As in TRL, EOS stands in for a padding token that the tokenizer lacks.
        token = named.get("pad_token") or named.get("eos_token", "")
        if "padding" in head:
            return Ending(padding=head["padding"])
        if (padding := load_tokenizer(setup.bundle).specials.get(token)) is not None:
            return Ending(padding=padding)
    raise InputError(
        f'The head is to be read at "{read_at}", but the tokenizer of {setup.bundle.folder} names '
        "no such token. Export the model with the tokenizer that it was trained with, or give a "
        "--recipe with another `read_at`."
    )
