import torch

import lastgood

torch.manual_seed(0)
points = torch.randn(1000, 8)
loader = lastgood.torch.Loader(torch.utils.data.TensorDataset(points, points.sum(1, keepdim=True)), batch_size=32)
model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(0.1), torch.nn.Linear(64, 1))
optimizer = torch.optim.AdamW(model.parameters())

state = {"model": model, "optimizer": optimizer, "loader": loader}
# Open "s3://bucket/runs/first" instead, to outlive this machine.
with lastgood.open("runs/first", keep_last=3, handle_signals=True) as run:
    for step in run.loop(state, 5000, commit_every=100):  # resumes, commits, and stops on SIGTERM
        inputs, targets = next(loader)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log(step, {"loss": loss})
