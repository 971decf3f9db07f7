"""What every config shares. Starting a run again in its `work_dir` resumes it."""

custom_imports = dict(imports=["pgma.engine.runner"])

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    # RunHook writes checkpoint.safetensors and model.safetensors in this hook's place.
    checkpoint=None,
    state=dict(type="StateHook"),
    run=dict(type="RunHook"),
)
val_cfg = dict()
val_evaluator = dict(type="MeanIoU")
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
# Channel drop leaves some weights out of each step.
find_unused_parameters = True
