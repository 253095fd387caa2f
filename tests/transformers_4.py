"""Stand-ins with the signatures of transformers 4.46, whose default checkpoint is reentrant.

The installed release accepts newer names too, and is non-reentrant without being asked.
"""


def checkpoint_options(monkeypatch, with_trainer, with_model):
    """What each of two blocks of a quick fix asks of `checkpoint`."""
    asked = []

    def arguments(output_dir, gradient_checkpointing=False, gradient_checkpointing_kwargs=None):
        asked.append(gradient_checkpointing and gradient_checkpointing_kwargs)

    class Model:
        def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs=None):
            asked.append(gradient_checkpointing_kwargs)

    monkeypatch.setattr("transformers.TrainingArguments", arguments)
    with_trainer.paste()
    with_model.paste(model=Model())
    return asked
