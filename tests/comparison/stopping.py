import signal

import lightning as L


class Stop(L.Callback):
    """Sends its process SIGTERM in the second step of an ablation's second run."""

    def on_train_batch_end(self, trainer, *_):
        if trainer.default_root_dir.endswith("without-text/seed-0") and trainer.global_step == 2:
            signal.raise_signal(signal.SIGTERM)
