"""An example `--score-command` for `curation ablate`: train a student on one export with TRL, and print its score.

    curation ablate RECIPE --vary citations.min_density=0.25 \
      --score-command "python examples/train_and_score.py --questions questions.jsonl --corpus papers/"

`ablate` appends the export's directory to the command, and sets CURATION_SEED. The questions must be held out from the
training data. It needs `pip install trl`.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, set_seed
from trl import SFTConfig, SFTTrainer

import curation


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export", help="the directory of an export in the trl format")
    parser.add_argument("--base-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=-1, help="the number of optimizer steps; by default one epoch")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--trained-layers", type=int, help="train only this many top layers, which is faster on a CPU")
    group = parser.add_argument_group("options of `curation evaluate`")
    group.add_argument("--questions", required=True)
    group.add_argument("--corpus")
    group.add_argument("--recipe")
    group.add_argument("--references")
    group.add_argument("--rubrics")
    group.add_argument("--set", action="append")
    group.add_argument("--model", action="append", default=[], help="judge=SPEC, for a measure that needs a judge")
    group.add_argument("--measure", default="citation_density", help="the measure to print")
    return parser.parse_args()


def train_student(arguments: argparse.Namespace, seed: int, output_directory: Path) -> None:
    set_seed(seed)
    config = SFTConfig(
        output_directory,
        seed=seed,
        num_train_epochs=1,
        max_steps=arguments.steps,
        per_device_train_batch_size=arguments.batch_size,
        learning_rate=arguments.learning_rate,
        max_length=None,  # The default truncates a row at 1,024 tokens, which cuts off the report.
        bf16=True,
        use_cpu=not torch.cuda.is_available(),
        activation_checkpointing=torch.cuda.is_available(),
        save_strategy="no",
        report_to=[],
    )
    model = AutoModelForCausalLM.from_pretrained(arguments.base_model, dtype=torch.float32)
    if arguments.trained_layers:
        model.requires_grad_(False).base_model.layers[-arguments.trained_layers :].requires_grad_(True)
    # The default cache would keep a copy of the rows, which `curation forget` does not know of.
    rows = load_dataset(arguments.export, "sft", split="train", cache_dir=str(output_directory.with_name("cache")))
    trainer = SFTTrainer(model, args=config, train_dataset=rows)
    trainer.train()
    trainer.save_model(output_directory)


def main() -> None:
    arguments = parse_arguments()
    options = {
        name: vars(arguments)[name] for name in ("questions", "corpus", "recipe", "references", "rubrics", "set")
    }
    with tempfile.TemporaryDirectory() as directory:
        student = Path(directory, "student")
        train_student(arguments, int(os.environ.get("CURATION_SEED", 0)), student)
        models = [f"teacher=local:{student}", *arguments.model]
        result = curation.evaluate(model=models, measure=arguments.measure, out=Path(directory, "store"), **options)
    print(result["systems"][0]["measures"][arguments.measure]["value"])  # `ablate` reads the last line.


if __name__ == "__main__":
    main()
