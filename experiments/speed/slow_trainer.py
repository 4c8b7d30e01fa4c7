"""The plain loop as a trainer for evolve, to show what the fast one contributes."""

import plain
import safetensors.torch

from evolve.core import Outcome
from evolve_trainers.weights import files, inherit


class SlowTrainer:
    def prepare(self, workload, placement):
        self.loop = plain.Trainer(workload)

    def train(self, job, context):
        model = self.loop.network(job.genome, job.seed)
        if start := job.start:
            donor = safetensors.torch.load(context.load_blob(start.blobs["weights"]))
            inherit(model, donor, self.loop.space.transfer(start.genome, job.genome))
        accuracy = self.loop.train(model, start and start.mode)
        context.save_blob("weights", files.pack(model.cpu().state_dict()), files.SUFFIX)
        return Outcome({"valid_acc": accuracy}, self.loop.recipe.epochs)
