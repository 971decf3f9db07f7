"""mmengine's hooks, schedulers, logs and configs take effect, as do a user's own parts."""

import json
import math
from pathlib import Path

import pytest
import tiny
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from tiny import Kill, same_weights

import pgma
from pgma import PgmaError
from pgma.decoders import Decoded
from pgma.engine.optimizers import MuonAdamW
from pgma.models import RECIPES
from pgma.registry import LOSSES
from pgma.storage.archive import under
from pgma.storage.checkpoints import read_checkpoint

CONFIGS = Path(__file__).parents[1] / "configs"
QUICK = {"steps": 6, "batch_size": 2, "validations": 3, "validation_episodes": 2, "hold_out": 0.3}


class Watch(Hook):
    def __init__(self):
        self.rates = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.rates.append(runner.optim_wrapper.param_groups[0]["lr"])


def test_the_moving_average_is_what_is_kept_and_it_resumes(hues, tmp_path):
    ema, options = {"type": "EMAHook", "momentum": 0.1}, QUICK | {"hold_out": 0}
    plain = pgma.train(tiny.learner(), hues, tmp_path / "plain", **options)
    averaged = pgma.train(tiny.learner(), hues, tmp_path / "whole", hooks=[ema], **options)
    assert not same_weights(plain, averaged)
    last = under(
        "module.model.",
        read_checkpoint(tmp_path / "whole/checkpoint.safetensors")["ema_state_dict"],
    )
    assert all(torch.equal(last[name], x) for name, x in plain.state_dict().items())
    with pytest.raises(KeyboardInterrupt):
        pgma.train(tiny.learner(), hues, tmp_path / "cut", hooks=[ema, Kill(3)], **options)
    assert same_weights(
        averaged, pgma.train(tiny.learner(), hues, tmp_path / "cut", hooks=[ema], **options)
    )


def test_early_stopping_and_a_users_hook_keep_their_state_over_a_resume(hues, tmp_path):
    stop = {"type": "EarlyStoppingHook", "monitor": "miou", "patience": 2, "min_delta": 101}
    options = QUICK | {"steps": 12, "validations": 6}
    with pytest.raises(KeyboardInterrupt):
        pgma.train(tiny.learner(), hues, tmp_path, hooks=[stop, Watch(), Kill(5)], **options)
    for _ in range(2):
        pgma.train(tiny.learner(), hues, tmp_path, hooks=[stop, watch := Watch()], **options)
        assert len(watch.rates) == 6


def test_save_best_the_log_and_tensorboard(hues, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    best = {"type": "CheckpointHook", "save_best": "miou", "by_epoch": False}
    board = {"vis_backends": [{"type": "TensorboardVisBackend"}]}
    pgma.train(tiny.learner(), hues, tmp_path, hooks=[best], visualizer=board, **QUICK)
    (file,) = tmp_path.rglob("best_miou_iter_*.pth")
    assert pgma.load(file).trained_on[0]["settings"]["steps"] == 6
    (log,) = tmp_path.rglob("*.log")
    assert "loss_dice" in log.read_text()
    assert "miou" in log.read_text()
    (events,) = tmp_path.rglob("events.out*")
    assert [each.step for each in EventAccumulator(str(events)).Reload().Scalars("miou")] == [
        2,
        4,
        6,
    ]


def test_schedulers_and_optimiser_wrappers(hues, tmp_path):
    options = {"steps": 4, "batch_size": 1, "hold_out": 0, "validations": 2}
    pgma.train(
        tiny.learner(), hues, tmp_path / "a", hooks=[watch := Watch()], schedule="cosine", **options
    )
    assert watch.rates == pytest.approx([5e-4 * (1 + math.cos(math.pi * i / 4)) for i in range(4)])

    options |= {
        "optim_wrapper": {"optimizer": {"type": "SGD", "lr": 0.1, "momentum": 0.9}},
        "param_scheduler": [{"type": "MultiStepLR", "milestones": [1, 3], "by_epoch": False}],
    }
    with pytest.raises(KeyboardInterrupt):
        pgma.train(tiny.learner(), hues, tmp_path / "b", hooks=[Watch(), Kill(2)], **options)
    pgma.train(tiny.learner(), hues, tmp_path / "b", hooks=[watch := Watch()], **options)
    assert watch.rates == pytest.approx([0.1, 0.01, 0.01, 0.001])


class Shapes(torch.utils.data.Dataset):
    def __init__(self, first, count, scale=1):
        self.seeds, self.scale = range(first, first + count), scale

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        scenes = [tiny.scene(self.seeds[index] * 2 + i) for i in range(2)]
        images = torch.stack([torch.from_numpy(x).permute(2, 0, 1) / 255 for x, _ in scenes])
        masks = torch.stack([torch.from_numpy(x) for _, x in scenes]) * self.scale
        return {"query": images[0], "target": masks[0], "support": images[1:], "masks": masks[1:]}


def test_a_users_dataset_validation_set_and_loss(tmp_path, monkeypatch):
    def squared(output, target, valid, *, power):
        return ((output.logits.sigmoid() - target) * valid).abs().pow(power).mean()

    monkeypatch.setitem(LOSSES.module_dict, "squared", squared)
    loss = [{"type": "squared", "power": 2, "weight": 2.0}, "dice"]
    options = {"steps": 20, "batch_size": 2, "learning_rate": 0.005, "tasks": {"fss": 1}}
    pgma.train(
        tiny.learner(),
        Shapes(0, 8),
        tmp_path / "run",
        val=list(Shapes(8, 3)),
        loss=loss,
        validations=1,
        **options,
    )
    (scalars,) = tmp_path.rglob("scalars.json")
    *_, trained, scored = map(json.loads, scalars.read_text().splitlines())
    assert trained["loss"] == pytest.approx(trained["loss_squared"] + trained["loss_dice"])
    assert scored["miou"] > 70

    with pytest.raises(PgmaError, match="pool has no effect beside your own dataset"):
        pgma.train(tiny.learner(), Shapes(0, 8), tmp_path / "a", pool=4)
    with pytest.raises(PgmaError, match="255 is void"):
        pgma.train(tiny.learner(), Shapes(0, 8, scale=255), tmp_path / "b")


@pytest.mark.parametrize("file", sorted(CONFIGS.glob("*.py")), ids=lambda file: file.stem)
def test_each_config_states_its_recipes_training(file):
    config = Config.fromfile(file)
    recipe = RECIPES[config.model.model.type]
    assert file.stem.startswith(recipe.name.replace("-", "_"))
    assert config.work_dir == f"runs/{file.stem}"
    assert config.train_dataloader.batch_size == recipe.training["batch_size"]
    assert config.train_dataloader.dataset.get("augment", True) == recipe.training["augment"]
    assert config.optim_wrapper.optimizer.lr == recipe.training["learning_rate"]
    data = config.train_dataloader.dataset.data
    assert config.val_dataloader.dataset.data == data
    assert (data.split, data.fold) == ("train", int(file.stem[-1]))


def test_a_config_trains_on_the_stock_runner_and_resumes(hues, tmp_path):
    def run(name, *hooks, **changes):
        config = Config.fromfile(CONFIGS / "pgma_rn50_pascal_fold0.py")
        recipe = tiny.brief("pgma-rn50").recipe.to_data()
        config.model.model.update({k: recipe[k] for k in ("backbones", "layers", "options")})
        for loader in (config.train_dataloader, config.val_dataloader):
            loader.dataset.update(data=str(hues), hold_out=0.3)
        config.val_dataloader.dataset.episodes = 2
        config.train_dataloader.update(batch_size=2, num_workers=0)
        config.train_cfg.update(max_iters=4, val_interval=2)
        config.env_cfg = {"mp_cfg": {"mp_start_method": torch.multiprocessing.get_start_method()}}
        config.merge_from_dict({"work_dir": str(tmp_path / name), **changes})
        runner = Runner.from_cfg(config)
        for hook in hooks:
            runner.register_hook(hook)
        runner.train()
        return read_checkpoint(tmp_path / name / "checkpoint.safetensors")["state_dict"]

    whole = run(
        "whole", custom_hooks=[{"type": "CheckpointHook", "by_epoch": False, "interval": 3}]
    )
    assert pgma.load(tmp_path / "whole").trained_on[0]["data"] == ["hues"]
    with pytest.raises(KeyboardInterrupt):
        run("cut", Kill(3))
    stock = {"resume": True, "load_from": str(tmp_path / "whole" / "iter_3.pth")}
    for resumed in (run("cut", Kill(0)), run("stock", Kill(0), **stock)):
        assert all(torch.equal(whole[name], x) for name, x in resumed.items())
    with pytest.raises(PgmaError, match="another optim_wrapper"):
        run("cut", **{"optim_wrapper.optimizer.lr": 0.1})


def test_the_losses_give_worked_values():
    # The second query lacks the target, and the last cell is void.
    chance = torch.tensor([[[0.8, 0.4, 0.9]], [[0.5, 0.5, 0.5]]])
    output = Decoded(chance.logit(), torch.tensor([0.9, 0.3]).logit())
    target, valid = torch.tensor([[[1.0, 0, 0]], [[0, 0, 0]]]), torch.tensor([[[1.0, 1, 0]]] * 2)

    def value(name, **options):
        return float(LOSSES.build(name, **options)(output, target, valid))

    assert value("dice") == pytest.approx(1 - 2 * 0.8 / (0.64 + 0.16 + 1), abs=1e-3)
    assert value("cross_entropy") == pytest.approx(-(math.log(0.8) + math.log(0.6)) / 3)
    balanced = -(0.5 / 0.8 * math.log(0.9) + 0.5 / 0.2 * math.log(0.7)) / 2
    assert value("presence", absent=0.2) == pytest.approx(balanced)


def test_muon_steps_a_matrix_by_its_orthogonalised_gradient_and_the_rest_as_adamw():
    matrix, bias = torch.nn.Parameter(torch.ones(9, 9)), torch.nn.Parameter(torch.ones(2))
    matrix.grad, bias.grad = torch.diag(torch.arange(1.0, 10)), torch.tensor([3.0, -0.1])
    MuonAdamW([{"params": [matrix]}, {"params": [bias]}], lr=0.1, weight_decay=0.5).step()
    singular = torch.arange(1.0, 10) / math.sqrt(285)
    for _ in range(5):
        singular = 3.4445 * singular - 4.7750 * singular**3 + 2.0315 * singular**5
    assert torch.allclose(matrix, 0.95 - 0.1 * 0.2 * 3 * torch.diag(singular), atol=0.01)
    assert bias.tolist() == pytest.approx([0.85, 1.05])


def test_muon_skips_a_step_whose_scaled_gradients_overflow():
    def step(factor):
        matrix = torch.nn.Parameter(torch.eye(8))
        optimizer, scaler = MuonAdamW([matrix]), torch.amp.GradScaler("cpu")
        scaler.scale(matrix.square().sum() * factor).backward()
        scaler.step(optimizer)
        return matrix, optimizer.state[matrix]

    matrix, state = step(1e38)
    assert torch.equal(matrix, torch.eye(8))
    assert not state
    assert step(1.0)[1]["momentum"][0, 0] == pytest.approx(0.07 * 2)
