"""Hugging Face's trainers, with their checkpoints and logs in a run."""

from ._trainer import Seq2SeqTrainer, Trainer

__all__ = ["Seq2SeqTrainer", "Trainer"]
