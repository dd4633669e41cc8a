import torch

import lastgood

torch.manual_seed(0)
points = torch.randn(1000, 8)
loader = lastgood.torch.Loader(torch.utils.data.TensorDataset(points, points.sum(1, keepdim=True)), batch_size=32)
model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(0.1), torch.nn.Linear(64, 1))
optimizer = torch.optim.AdamW(model.parameters())

state = {"model": model, "optimizer": optimizer, "loader": loader}
with lastgood.open("runs/first", keep_last=3) as run:
    done = run.resume(state)  # restores in place, with the random generators; 0 for a new run
    for step in range(done + 1, 5001):
        inputs, targets = next(loader)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log(step, {"loss": loss})
        if step % 100 == 0:
            run.commit_async(step, state)
