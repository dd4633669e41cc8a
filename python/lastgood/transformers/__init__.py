"""Hugging Face's trainers, with their checkpoints and logs in a run."""

from .. import _frameworks, _public

_frameworks.require("torch", __name__)
_frameworks.require("transformers", __name__)

from ._trainer import Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["Seq2SeqTrainer", "Trainer"]
_public.publish(__name__, map(globals().get, __all__))
