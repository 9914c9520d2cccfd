"""Real frameworks on the stand-ins. The models are tiny and random, so nothing is fetched."""

import os

os.environ.update(
    HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1"
)

import multiprocessing
import subprocess
import sys
from pathlib import Path

import accelerate
import datasets
import joblib
import numpy as np
import sklearn.ensemble
import sklearn.model_selection
import torch
import transformers
from torchdata.stateful_dataloader import StatefulDataLoader

import tensorhop as hop
import tensorhop.joblib
import tensorhop.multiprocessing as mp
import tensorhop.torch

torch.set_num_threads(1)
SAMPLES = [torch.full((3, 64, 64), float(number)) for number in range(24)]


def facts_of(batches):
    batches = list(batches)
    return [batch[:, 0, 0, 0].tolist() for batch in batches], {each.is_shared() for each in batches}


def test_a_loader_that_accelerate_rebuilds_keeps_its_batches_out_of_dev_shm():
    def prepared(kind):
        torch.manual_seed(1)
        return facts_of(
            accelerate.Accelerator(cpu=True).prepare(kind(SAMPLES, 4, True, num_workers=2))
        )

    expected, shared = prepared(torch.utils.data.DataLoader)
    assert shared == {True} and prepared(tensorhop.torch.DataLoader) == (expected, {False})


def test_the_example_under_accelerate_runs():
    example = Path(__file__).parents[3] / "examples/python/accelerated.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=50)
    assert output == "(32, 3, 224, 224) 0 False\n(32, 3, 224, 224) 32 False\n"


def test_a_stateful_loader_resumes_on_our_context():
    def loader():
        return StatefulDataLoader(
            SAMPLES, 4, num_workers=2, multiprocessing_context=mp.get_context()
        )

    first, second = loader(), loader()
    batches = iter(first)
    begun = [next(batches), next(batches)]
    second.load_state_dict(first.state_dict())
    assert facts_of([*begun, *second]) == (np.arange(24).reshape(6, 4).tolist(), {False})


def train(folder):
    """The losses, and whether the batches lay in /dev/shm."""
    transformers.set_seed(1)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=64, num_hidden_layers=1, **sizes)
    model, shared = transformers.ViTForImageClassification(config), set()
    model.register_forward_pre_hook(
        lambda _, __, batch: shared.update(batch[name].is_shared() for name in samples[0]),
        with_kwargs=True,
    )
    samples = [{"pixel_values": torch.rand(3, 64, 64), "labels": n % 2} for n in range(24)]
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        num_train_epochs=2,
        dataloader_num_workers=2,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=samples)
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], shared


def map_a_dataset():
    rows = datasets.Dataset.from_dict({"number": list(range(100))})
    return rows.map(lambda row: {"square": row["number"] ** 2}, num_proc=2).to_dict()


def cross_validate():
    features = np.random.default_rng(1).normal(size=(600, 20))
    forest = sklearn.ensemble.RandomForestClassifier(4, random_state=1, n_jobs=2)
    labels = features[:, :5].sum(1) > 0
    return sklearn.model_selection.cross_val_score(forest, features, labels, n_jobs=2).tolist()


def test_install_changes_no_result_and_keeps_batches_out_of_dev_shm(tmp_path):
    """It comes last, since install() cannot be undone."""
    (losses, shared), rows, scores = train(tmp_path), map_a_dataset(), cross_validate()
    assert len(set(losses)) == 12 and shared == {True}
    joblib.externals.loky.get_reusable_executor().shutdown()
    hop.install()
    assert isinstance(multiprocessing.Queue(), mp.queues.Queue)
    assert train(tmp_path) == (losses, {False})
    assert (map_a_dataset(), cross_validate()) == (rows, scores)
    for backend in "tensorhop", "multiprocessing":
        with joblib.parallel_config(backend):
            assert cross_validate() == scores
