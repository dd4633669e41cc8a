import multiprocessing

# Importing these takes seconds, so the tests' many processes are forked from one that has done it.
multiprocessing.set_forkserver_preload(
    [
        "lastgood.lightning",
        "lastgood.transformers",
        "torch._dynamo",
        "torch.distributed.checkpoint.state_dict",
        "torch.distributed.fsdp",
        "transformers.models.gpt2.modeling_gpt2",
    ]
)
